"""Finds the brand of the product that an ad sells, where only the `items` table states it."""

import polars as pl

_PRODUCT_SEPARATOR = "; "
_MIN_CATALOGUE_SHARE = 0.5


def find_item_brands(ads: pl.DataFrame, items: pl.DataFrame) -> pl.DataFrame:
    """Looks up the brands of the ads that have none of their own.

    An ad has the brand of its `item_id`, or else of its first branded `advertised_products`. If all ads
    belong to one advertiser, the remaining ones have the brand of most of the catalogue, if there is one.

    Args:
        ads: The `ads` table, with any of its optional columns.
        items: The `items` table, with any of its optional columns.

    Returns:
        Columns: ad_id and brand, which is never null. The rows are in the order of `ads`.
    """
    optional_columns = {"brand", "item_id", "advertised_products", "advertiser_id"}
    ads = ads.with_columns(
        pl.lit(None, pl.String).alias(name) for name in optional_columns - set(ads.columns)
    )
    if "brand" not in items.columns:
        return ads.select("ad_id", "brand").clear()
    item_brands = items.select("item_id", "brand").drop_nulls().unique("item_id", keep="last")
    unbranded_ads = ads.filter(pl.col("brand").is_null())

    item_ids = pl.coalesce("item_id", "advertised_products").str.split(_PRODUCT_SEPARATOR)
    ad_items = unbranded_ads.select("ad_id", item_id=item_ids).explode("item_id")
    ad_brands = ad_items.join(item_brands, "item_id", maintain_order="left").unique("ad_id", keep="first")
    brands = unbranded_ads.select("ad_id").join(
        ad_brands.drop("item_id"), "ad_id", "left", maintain_order="left"
    )

    if ads["advertiser_id"].n_unique() == 1 and not ads["advertiser_id"].has_nulls():
        is_dominant = pl.len().over("brand") > _MIN_CATALOGUE_SHARE * pl.len()
        catalogue_brand = item_brands.filter(is_dominant)["brand"].first()
        brands = brands.with_columns(pl.col("brand").fill_null(pl.lit(catalogue_brand, pl.String)))
    return brands.drop_nulls()
