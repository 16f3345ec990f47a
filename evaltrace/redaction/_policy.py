"""What to remove: the `redaction` section of a contract."""

import hashlib
from typing import Annotated, Any, Literal, get_args

import re2
from pydantic import AfterValidator, Field

from evaltrace._schema import Invalid, Many, Model, Text
from evaltrace.redaction._own import Function

DetectorName = Literal[
    "card", "email", "phone", "iban", "ssn", "jwt", "credential", "url_password", "private_key", "api_key",
    "secret_field",
]  # fmt: skip
OptionalName = Literal[
    "ip", "br_cpf", "ca_sin", "cn_ric", "de_idnr", "es_dni", "fr_nir", "gb_nhs", "in_aadhaar", "in_pan",
    "it_fiscal_code", "kr_rrn", "mx_curp", "nl_bsn", "pl_pesel", "se_personnummer", "us_itin", "za_id",
]  # fmt: skip
BUILT_IN: tuple[str, ...] = get_args(DetectorName)
# Markers that are not a detector's: the policy's own lists, and the reasons for failing closed.
OTHER_MARKERS = ("literal", "field", "media", "truncated", "too_large", "too_deep", "filter_error")
MIN_LITERAL_LENGTH = 4


def compile_pattern(pattern: str | bytes, *, latin1: bool = False) -> Any:
    return re2.compile(pattern, re2_options(latin1=latin1))


def re2_options(*, latin1: bool) -> Any:
    options = re2.Options()
    options.log_errors = False  # RE2 would print the pattern, which may be a secret.
    options.max_mem = 32 << 20
    if latin1:
        options.encoding = re2.Options.Encoding.LATIN1
    return options


def valid_pattern(pattern: str) -> str:
    try:
        compiled = compile_pattern(pattern)
    except (re2.error, UnicodeError) as error:
        detail = (
            error.args[0].decode(errors="replace").partition(":")[0] if isinstance(error, re2.error) else "bad text"
        )
        raise Invalid(f"not an RE2 pattern: {detail}.", "RE2 has no lookarounds and no backreferences.") from None
    if compiled.search(""):
        raise Invalid("this pattern matches empty text.", "Make it need at least one character: use + for *.")
    return pattern


def _valid_literal(literal: str) -> str:
    if len(literal.strip()) < MIN_LITERAL_LENGTH or literal.lower() in "[redacted:literal]":
        cause = f"a literal needs {MIN_LITERAL_LENGTH} characters or more, and must differ from the marker."
        raise Invalid(cause, "For a short value, list its key under `fields`.")
    return literal


def _valid_name(name: str) -> str:
    if not (name.isascii() and name.replace("-", "_").isidentifier()):
        raise Invalid("a detector's name goes into markers and metrics.", "Use letters, digits and underscores.")
    return name


def _valid_field(name: str) -> str:
    if not any(character.isalnum() for character in name):
        raise Invalid("a field needs a name.", "Give the key as it is spelt in your data.")
    return name


Pattern = Annotated[Text, AfterValidator(valid_pattern)]


class Policy(Model):
    """What the filter removes."""

    content: Literal["none", "redacted"] = "none"
    content_sample: float = Field(1.0, ge=0, le=1, description="The share of traces that keep their content.")
    literals: Many[Annotated[Text, AfterValidator(_valid_literal)]] = Field((), repr=False)
    fields: Many[Annotated[Text, AfterValidator(_valid_field)]] = ()
    patterns: dict[Annotated[str, AfterValidator(_valid_name)], Pattern] = {}
    allow: Many[Text] = Field((), description="Values that the detectors leave alone.")
    allow_patterns: Many[Pattern] = ()
    disable: Many[DetectorName] = Field((), description="Built-in detectors to switch off.")
    content_keys: Many[Text] = Field((), description="Your own attributes that hold content.")
    keep_keys: Many[Text] = Field((), description="Attributes to export under `content: none`, though unknown.")
    presidio: Many[Text] = Field((), description="Presidio entities to remove, such as PERSON and LOCATION.")
    presidio_model: Text = "en_core_web_lg"
    enable: Many[OptionalName] = Field((), description="Detectors that are off by default.")
    detectors: dict[Annotated[str, AfterValidator(_valid_name)], Function] = Field(
        {}, description="Your own detectors, each as module:function."
    )
    markers: Literal["plain", "pseudonym"] = Field("plain", description="With pseudonyms, one value has one marker.")
    media: Literal["drop", "keep"] = Field("drop", description="What becomes of images, sound, video and PDFs.")

    def keeping_content(self) -> "Policy":
        """For searching content rather than exporting it."""
        return self.model_copy(update={"content": "redacted", "content_sample": 1.0})

    @property
    def hash(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:16]

    @property
    def detector_names(self) -> tuple[str, ...]:
        """Every name that a marker can carry under this policy."""
        built_in = (name for name in BUILT_IN if name not in self.disable)
        own = (*self.enable, *self.patterns, *self.detectors)
        return tuple(dict.fromkeys([*built_in, *own, *map(str.lower, self.presidio), *OTHER_MARKERS]))
