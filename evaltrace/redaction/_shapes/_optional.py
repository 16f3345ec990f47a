"""Detectors that `enable` switches on. They are off by default, since harmless numbers often pass for them."""

import functools
import importlib
import ipaddress

from evaltrace.redaction._shapes._detector import Bounds, Detector, stands_alone

_IPV4 = r"\b\d{1,3}(?:\.\d{1,3}){3}\b"
_IPV6 = r"(?i:(?:\b[0-9a-f]{1,4}|:)(?::[0-9a-f]{0,4}){2,7})(?:(?:\.\d{1,3}){3})?"
# Each with its module in python-stdnum, which knows its checksum.
_NATIONAL_IDS = (
    ("br_cpf", "br.cpf", r"\d{3}\.?\d{3}\.?\d{3}-?\d\d"),
    ("ca_sin", "ca.sin", r"\d{3}[ -]?\d{3}[ -]?\d{3}"),
    ("cn_ric", "cn.ric", r"\d{17}[\dXx]"),
    ("de_idnr", "de.idnr", r"\d\d ?\d{3} ?\d{3} ?\d{3}"),
    ("es_dni", "es.dni", r"\d{8}-?[A-Za-z]"),
    ("es_dni", "es.nie", r"[XYZxyz]-?\d{7}-?[A-Za-z]"),
    ("fr_nir", "fr.nir", r"[12] ?\d\d ?\d\d ?\d[\dAB] ?\d{3} ?\d{3} ?\d\d"),
    ("gb_nhs", "gb.nhs", r"\d{3}[ -]?\d{3}[ -]?\d{4}"),
    ("in_aadhaar", "in_.aadhaar", r"[2-9]\d{3}[ -]?\d{4}[ -]?\d{4}"),
    ("in_pan", "in_.pan", r"[A-Z]{5}\d{4}[A-Z]"),
    ("it_fiscal_code", "it.codicefiscale", r"(?i:[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z])"),
    ("kr_rrn", "kr.rrn", r"\d{6}-?[1-8]\d{6}"),
    ("mx_curp", "mx.curp", r"[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d"),
    ("nl_bsn", "nl.bsn", r"\d{4}\.?\d\d\.?\d{3}"),
    ("pl_pesel", "pl.pesel", r"\d{11}"),
    ("se_personnummer", "se.personnummer", r"(?:\d\d)?\d{6}[-+]?\d{4}"),
    ("us_itin", "us.itin", r"9\d\d-\d\d-\d{4}"),
    ("za_id", "za.idnr", r"\d{6} ?\d{4} ?\d{3}"),
)


def _addresses(data: bytes, start: int, end: int) -> Bounds:
    end -= data.endswith(b":", start, end) and not data.endswith(b"::", start, end)
    try:
        address = ipaddress.ip_address(data[start:end].decode())
    except ValueError:
        return
    # "a::b" is a path in C++, and "1::2" a slice.
    is_code = address.version == 6 and (
        end - start < 7 or data[end : end + 1].isalnum() or data[start - 1 : start].isalnum()
    )
    is_version = data[start - 1 : start] == b"." or (data[end : end + 1] == b"." and data[end + 1 : end + 2].isdigit())
    if not (address.is_loopback or address.is_unspecified or is_code or is_version):
        yield start, end


def _valid_under(module: str, data: bytes, start: int, end: int) -> Bounds:
    if stands_alone(data, start, end) and importlib.import_module(f"stdnum.{module}").is_valid(
        data[start:end].decode()
    ):
        yield start, end


OPTIONAL_DETECTORS = (
    Detector("ip", _IPV4, _IPV4, _addresses),
    Detector("ip", r"(?i)::[0-9a-f]|[0-9a-f]::|(?::[0-9a-f]{1,4}){5}", _IPV6, _addresses),
    *(
        Detector(name, rf"\b{shape}\b", rf"\b{shape}\b", functools.partial(_valid_under, module))
        for name, module, shape in _NATIONAL_IDS
    ),
)
