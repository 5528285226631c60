"""Measures the false positives, the misses and the CPU time of the contact-details rule.

python -m experiments.benchmarks.contact_details LOGS [LOGS ...]

Each LOGS has `ad_clicks.parquet`. The misses and the time are measured on the keywords of the first one.
"""

import argparse
import random
import re
import string
import time
from collections.abc import Iterator, Sequence

import phonenumbers
import polars as pl

from hetmatch_tf.text.contact_details import has_contact_details
from hetmatch_tf.text.normalization import normalize_keyword
from hetmatch_tf.text.phone_numbers import NATIONAL_REGIONS

SEED = 0
SAMPLES_PER_REGION = 20
RANDOM_DIGIT_COUNT = 6
EMAIL_AND_CARD_COUNT = 1000
TIMED_KEYWORD_COUNT = 1_000_000
EMAIL_TEMPLATES = ("{}@example.com", "{}@outlook", "{} @ gmail", "{} at gmail dot com", "{}(at)example.org")
CARD_PREFIXES = ("4", "51", "55", "2221", "6011", "62", "3530")


def detect_contacts(texts: Sequence[str]) -> pl.Series:
    """Returns the rule's result for each of the raw `texts`."""
    keywords = pl.Series([normalize_keyword(text) for text in texts])
    return pl.select(has_contact_details(pl.lit(keywords))).to_series()


def generate_phone_number(
    region: str, number_type: int, generator: random.Random
) -> phonenumbers.PhoneNumber:
    """Returns a valid number: the example of `region` with random final digits."""
    example = phonenumbers.example_number_for_type(region, number_type)
    prefix = phonenumbers.format_number(example, phonenumbers.PhoneNumberFormat.E164)[:-RANDOM_DIGIT_COUNT]
    while True:
        number = phonenumbers.parse(prefix + "".join(generator.choices(string.digits, k=RANDOM_DIGIT_COUNT)))
        if phonenumbers.is_valid_number(number):
            return number


def generate_card_number(generator: random.Random) -> str:
    """Returns 16 digits with a valid Luhn check digit, in groups of 4."""
    prefix = generator.choice(CARD_PREFIXES)
    digits = prefix + "".join(generator.choices(string.digits, k=15 - len(prefix)))
    products = "".join(str(int(digit) * (2 - index % 2)) for index, digit in enumerate(digits))
    digits += str(-sum(map(int, products)) % 10)
    return generator.choice(["", " ", "-"]).join(re.findall("....", digits))


def generate_contacts(generator: random.Random) -> Iterator[tuple[str, str]]:
    """Yields (spelling, contact details) pairs."""
    for region in NATIONAL_REGIONS * SAMPLES_PER_REGION:
        mobile = generate_phone_number(region, phonenumbers.PhoneNumberType.MOBILE, generator)
        fixed_line = generate_phone_number(region, phonenumbers.PhoneNumberType.FIXED_LINE, generator)
        national = phonenumbers.format_number(mobile, phonenumbers.PhoneNumberFormat.NATIONAL)
        international = phonenumbers.format_number(mobile, phonenumbers.PhoneNumberFormat.INTERNATIONAL)
        groups = re.findall(r"\d+", national)
        yield "mobile, international", international
        yield "mobile, country code without +", international[1:]
        yield "mobile, national", national
        yield "mobile, en dashes", "–".join(groups)
        yield "mobile, extension", f"{national}x4"
        yield "mobile, no separators", "".join(groups)
        yield "fixed line", phonenumbers.format_number(fixed_line, phonenumbers.PhoneNumberFormat.NATIONAL)
    for region in sorted(phonenumbers.SUPPORTED_REGIONS - set(NATIONAL_REGIONS)):
        if example := phonenumbers.example_number_for_type(region, phonenumbers.PhoneNumberType.MOBILE):
            yield (
                "other regions",
                phonenumbers.format_number(example, phonenumbers.PhoneNumberFormat.NATIONAL),
            )
    for _ in range(EMAIL_AND_CARD_COUNT):
        user_name = generator.choice(["sam", "sam.lee", "s_lee84"])
        yield "e-mail", generator.choice(EMAIL_TEMPLATES).format(user_name)
        yield "card", generate_card_number(generator)


def measure_misses(keywords: Sequence[str]) -> pl.DataFrame:
    """Inserts generated contact details between the words of `keywords`, and returns the miss rates."""
    generator = random.Random(SEED)
    rows = []
    for spelling, contact in generate_contacts(generator):
        words = generator.choice(keywords).split()
        words.insert(generator.randint(0, len(words)), contact)
        rows.append((spelling, " ".join(words)))
    table = pl.DataFrame(rows, ["spelling", "text"], orient="row")
    table = table.with_columns(missed=~detect_contacts(table["text"].to_list()))
    return table.group_by("spelling", maintain_order=True).agg(pl.len(), pl.col("missed").mean())


def measure_cpu_seconds(keywords: Sequence[str]) -> float:
    """Times the rule on `TIMED_KEYWORD_COUNT` keywords that are drawn from `keywords`."""
    table = pl.DataFrame({"keyword": random.Random(SEED).choices(keywords, k=TIMED_KEYWORD_COUNT)})
    start_time = time.process_time()
    table.select(has_contact_details(pl.col("keyword")))
    return time.process_time() - start_time


def read_keywords(logs_directory: str) -> list[str]:
    """Returns the distinct normalized keywords of `logs_directory`, sorted."""
    keywords = pl.read_parquet(f"{logs_directory}/ad_clicks.parquet")["keyword"]
    return sorted({normalize_keyword(keyword) for keyword in keywords.unique()})


def main() -> None:
    """Prints the measurements for the directories on the command line."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logs", nargs="+")
    logs_directories = parser.parse_args().logs
    for logs_directory in logs_directories:
        keywords = read_keywords(logs_directory)
        flagged_keywords = pl.Series(keywords).filter(detect_contacts(keywords)).to_list()
        print(f"{logs_directory}: {len(flagged_keywords)} of {len(keywords)} flagged: {flagged_keywords}")
    keywords = read_keywords(logs_directories[0])
    for spelling, sample_count, miss_rate in measure_misses(keywords).rows():
        print(f"{spelling}: {miss_rate:.1%} of {sample_count} missed")
    print(f"{measure_cpu_seconds(keywords):.2f} CPU seconds for {TIMED_KEYWORD_COUNT:,} keywords")


if __name__ == "__main__":
    main()
