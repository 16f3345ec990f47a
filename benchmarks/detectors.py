"""Recall and false hits on data that other people made, beside Presidio where it is installed.

pip install faker    # and for Presidio's column, ".[presidio]" with spaCy's en_core_web_sm
python benchmarks/detectors.py [--seed N] [--labelled synth_dataset_v2.json]

The values are Faker's, from all its locales, and libphonenumber's examples. The sentences around them are ours: for
each type, half say what the value is and half do not. A value is caught if none of its letters or digits is left.
`--labelled` also measures on presidio-research's set, which is under data/ in presidio-evaluator's source distribution.
"""

import argparse
import importlib.util
import json
import logging
import random
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import phonenumbers
from faker import Faker
from faker.config import AVAILABLE_LOCALES

from evaltrace.redaction import Filter

EACH = 1000
NAMED = {
    "card": ("Please charge my card {} again.", "The credit card number is {}"),
    "email": ("My email is {}.", "Send the mail to {} please"),
    "phone": ("You can call me on {} after six.", "Phone: {}"),
    "iban": ("My IBAN is {}.", "Transfer it to the account {} today"),
    "ssn": ("My SSN is {}.", "social security number: {}"),
}
UNNAMED = ("It is {}, thanks.", "{}")
HARMLESS = ("It is {}, thanks.", "{}", "Order {} has shipped.", '{{"ref": "{}"}}')
ENTITIES = ["CREDIT_CARD", "EMAIL_ADDRESS", "PHONE_NUMBER", "IBAN_CODE", "US_SSN"]

Find = Callable[[str], list[tuple[int, int]]]


def from_locales(fakers: list[Faker], method: str) -> list[str]:
    """Each provider counts once: a locale without its own falls back on another's."""
    own = {type(getattr(one, method).__self__): one for one in fakers if hasattr(one, method)}
    return [getattr(one, method)() for one in random.choices(list(own.values()), k=EACH)]


def examples() -> Iterator[str]:
    forms = phonenumbers.PhoneNumberFormat
    for region in sorted(phonenumbers.SUPPORTED_REGIONS):
        for kind in (phonenumbers.PhoneNumberType.MOBILE, phonenumbers.PhoneNumberType.FIXED_LINE):
            if number := phonenumbers.example_number_for_type(region, kind):
                yield from (
                    phonenumbers.format_number(number, f) for f in (forms.E164, forms.INTERNATIONAL, forms.NATIONAL)
                )


def secrets() -> dict[tuple[str, str], list[str]]:
    fakers, american = [Faker(locale) for locale in AVAILABLE_LOCALES], Faker("en_US")
    return {
        ("card", "Faker"): [american.credit_card_number() for _ in range(EACH)],
        ("email", "Faker"): from_locales(fakers, "free_email"),
        ("phone", "Faker"): from_locales(fakers, "phone_number"),
        ("phone", "libphonenumber"): list(examples()),
        ("iban", "Faker"): from_locales(fakers, "iban"),
        ("ssn", "Faker"): [american.ssn() for _ in range(EACH)],
    }


def harmless() -> dict[str, list[str]]:
    fake = Faker("en_US")
    makers = {
        name: getattr(fake, name) for name in "uuid4 sha1 ean13 ean8 isbn13 isbn10 iso8601 date zipcode_plus4".split()
    }
    makers |= {name: getattr(fake, name) for name in "license_plate vin ipv4 mac_address pricetag coordinate".split()}
    makers["seconds"] = lambda: int(fake.unix_time())
    makers["milliseconds"] = lambda: int(fake.unix_time() * 1000)
    for form in ("##########", "###-#######-#######", "ORD-########", "1Z???###########", "################"):
        makers[form] = lambda form=form: fake.bothify(form).upper()
    return {name: [str(make()) for _ in range(EACH // 4)] for name, make in makers.items()}


def ours() -> Find:
    scan = Filter().scanner.scan

    def find(text: str) -> list[tuple[int, int]]:
        data = text.encode()
        return [(len(data[: hit.start].decode()), len(data[: hit.end].decode())) for hit in scan(data)]

    return find


def presidio() -> Find:
    """With its default regions, and no threshold on its scores."""
    from presidio_analyzer import AnalyzerEngine
    from presidio_analyzer.nlp_engine import NlpEngineProvider
    from presidio_analyzer.predefined_recognizers import EmailRecognizer
    from tldextract import TLDExtract

    # Its check of a domain would download the list of suffixes, of which it also has a copy.
    suffixes = TLDExtract(suffix_list_urls=(), cache_dir=None)
    EmailRecognizer.validate_result = lambda _self, text: suffixes(text).fqdn != ""
    setup = {"nlp_engine_name": "spacy", "models": [{"lang_code": "en", "model_name": "en_core_web_sm"}]}
    analyzer = AnalyzerEngine(nlp_engine=NlpEngineProvider(nlp_configuration=setup).create_engine())
    return lambda text: [(found.start, found.end) for found in analyzer.analyze(text, "en", entities=ENTITIES)]


def is_covered(text: str, first: int, last: int, spans: list[tuple[int, int]]) -> bool:
    return all(any(start <= at < end for start, end in spans) for at in range(first, last) if text[at].isalnum())


def is_caught(find: Find, sentence: str, value: str) -> bool:
    text, first = sentence.format(value), sentence.index("{}")
    return is_covered(text, first, first + len(value), find(text))


def measure_labelled(find: Find, file: Path) -> None:
    caught, stray = {entity: list[bool]() for entity in ENTITIES}, 0
    for row in (rows := json.loads(file.read_bytes())):
        text, found = row["full_text"], find(row["full_text"])
        labels = [(one["start_position"], one["end_position"], one["entity_type"]) for one in row["spans"]]
        for first, last, entity in labels:
            caught.get(entity, []).append(is_covered(text, first, last, found))
        stray += sum(not any(first < end and start < last for first, last, _ in labels) for start, end in set(found))
    caught["all five"] = [one for entity in ENTITIES for one in caught[entity]]
    print(f"  {file.name}: {len(rows)} texts, with {stray} hits on unlabelled words")
    for entity, each in caught.items():
        print(f"  {entity:<22}{sum(each):>5} of {len(each):<5}{sum(each) / len(each):>7.1%}")


def measure(name: str, find: Find, wanted: dict[tuple[str, str], list[str]], others: dict[str, list[str]]) -> float:
    print(f"\n{name}\n  {'':<24}named  unnamed    both")
    find("4111 1111 1111 1111, 020 7946 0958, DE89370400440532013000")  # What is loaded once is not timed.
    started, by_type = time.process_time(), dict[str, list[bool]]()
    for (kind, source), values in wanted.items():
        sentences = (*NAMED[kind], *UNNAMED)
        caught = [is_caught(find, sentences[index % 4], value) for index, value in enumerate(values)]
        by_type.setdefault(kind, []).extend(caught)
        halves = (caught[0::4] + caught[1::4], caught[2::4] + caught[3::4], caught)
        print(f"  {kind + ', ' + source:<22}" + "".join(f"{sum(half) / len(half):>8.1%}" for half in halves))
    false = Counter(
        kind for kind, values in others.items() for i, value in enumerate(values) if find(HARMLESS[i % 4].format(value))
    )
    seconds = time.process_time() - started
    print(f"  recall, the mean of five types: {sum(sum(c) / len(c) for c in by_type.values()) / 5:.1%}")
    total = sum(map(len, others.values()))
    print(f"  false hits in 1,000 of {total} harmless ids: {1000 * false.total() / total:.1f}")
    print(f"  of {EACH // 4} each: {dict(false.most_common())}")
    return seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--labelled", type=Path)
    options = parser.parse_args()
    Faker.seed(options.seed)
    random.seed(options.seed)
    data, seconds = (secrets(), harmless()), []
    finders = {"evaltrace": ours()} | (
        {"Presidio": presidio()} if importlib.util.find_spec("presidio_analyzer") else {}
    )
    for name, find in finders.items():
        seconds.append(measure(name, find, *data))
        if options.labelled:
            measure_labelled(find, options.labelled)
    if seconds[1:]:
        print(f"\nPresidio took {seconds[1] / seconds[0]:.0f} times the CPU.")
