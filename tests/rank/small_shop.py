"""The logs of a small shop for household goods: 49 ads, clicks without times, and a `keywords` table."""

from tests.support import build_rows

# For each product: its titles, and its queries in descending order of clicks.
PRODUCTS = {
    "kettle": (
        "Glass kettle 1.7 l|Stainless steel electric kettle|Whistling stovetop kettle|Gooseneck kettle|"
        "Cordless rapid boil kettle|Travel kettle 0.5 l",
        "kettle|electric kettle|tea kettle|water boiler|cordless kettle",
    ),
    "lamp": (
        "Warm white desk lamp|Warm light bedside lamp|Brass floor lamp|LED reading lamp, warm glow|"
        "Bright desk lamp with clamp|Glass table lamp",
        "lamp|desk lamp|warm lamp|warm light|reading light",
    ),
    "cup": (
        "Ceramic coffee cup|Espresso cups, set of 4|Insulated travel mug|Large stoneware mug|"
        "Glass coffee cup with lid|Porcelain cup and saucer",
        "coffee cup|mug|coffee mug|espresso cup|ceramic mug",
    ),
    "pan": (
        "Non-stick frying pan 28 cm|Cast iron skillet|Stainless steel saucepan|Carbon steel wok|"
        "Grill pan for induction hobs|Small omelette pan",
        "frying pan|skillet|non stick pan|cookware|induction pan",
    ),
    "knife": (
        "Chef's knife 20 cm|Serrated bread knife|Knife block with 5 knives|Japanese santoku knife|"
        "Small paring knife|Steak knives, set of 6",
        "kitchen knife|knife|chef knife|knife set|sharp knives",
    ),
    "blanket": (
        "Warm wool blanket|Fleece throw for the sofa|Weighted blanket 7 kg|Electric heated blanket|"
        "Knitted cotton throw|Soft baby blanket",
        "blanket|throw blanket|warm blanket|sofa throw|wool blanket",
    ),
    "towel": (
        "Cotton bath towel|Hand towels, set of 4|Striped beach towel|Microfibre travel towel|"
        "Large bath sheet|Soft guest towel",
        "towel|bath towel|cotton towels|towel set|bathroom towels",
    ),
    "toaster": (
        "Two-slice toaster|Four-slice steel toaster|Retro toaster in cream|Long slot toaster|"
        "Toaster with bagel setting|Compact black toaster",
        "toaster|bread toaster|2 slice toaster|steel toaster|toast maker",
    ),
}
UNCLICKED_KEYWORDS = ("rice cooker", "garden hose", "dog bed", "gooseneck kettle", "floor lamp", "wok")
UNCLICKED_AD = {"ad_id": "rice-cooker", "title": "Rice cooker, 10 cup, with steamer"}
STRAY_CLICK = {"ad_id": "kettle-0", "keyword": "bath towel", "count": 1}
_CLICKS_BY_QUERY_INDEX = (20, 8, 4, 2, 1)


def get_product_queries(product):
    return PRODUCTS[product][1].split("|")


def build_shop_tables():
    """Each ad has clicks from all but one of its product's queries."""
    ads = [UNCLICKED_AD]
    clicks = [STRAY_CLICK]
    keywords = list(UNCLICKED_KEYWORDS)
    for product, (titles, _) in PRODUCTS.items():
        queries = get_product_queries(product)
        keywords += queries
        for ad_index, title in enumerate(titles.split("|")):
            ad_id = f"{product}-{ad_index}"
            ads.append({"ad_id": ad_id, "title": title})
            rows = [(ad_id, *query) for query in zip(queries, _CLICKS_BY_QUERY_INDEX, strict=True)]
            del rows[-1 - ad_index % len(rows)]
            clicks += build_rows("ad_id keyword count", *rows)
    return {"ads": ads, "ad_clicks": clicks, "keywords": [{"keyword": keyword} for keyword in keywords]}
