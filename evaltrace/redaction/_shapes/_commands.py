"""Passwords that a command or a statement takes by position, or after an option of one letter."""

import re

from evaltrace.redaction._shapes._detector import Bounds, Detector

_REST = r"(?:[^\n|;&]|\\\n)*?"
_ARGUMENT = r"""("[^"\n]*"|'[^'\n]*'|[^\s"'`;|][^\s"`]*)"""
_STRING = r"""('(?:[^'\n]|'')+'|"[^"\n]+"|[A-Za-z]+\d\w*)"""
_VARIABLE = re.compile(rb"\$[A-Z_]+\d?|\$[({].*|<.*>|\{.*\}|%s|\*+|-[a-z-]+")
_OPTIONS = (
    (r"(?:mysql|mariadb)(?:dump|admin|import)?", r" -p"),
    (r"(?:sshpass|(?:docker|podman|az|oc|cf|helm registry) login|mongo(?:sh|dump|restore|export|import)?)", r" -p ?"),
    (r"ssh-keygen", r" -[NP] "),
    (r"7z[ar]?", r" -p"),
    (r"https?", r" (?:-a|--auth) [\w.@+-]*:"),
    (r"gh secret set", r" (?:-b|--body) "),
    (r"redis-cli", r" -a "),
    (r"(?:sqlcmd|zip|unzip|mosquitto_[ps]ub)", r" -P ?"),
    (r"ldap(?:search|add|modify|delete|whoami)", r" -w ?"),
    (r"(?:keytool|jarsigner)", r" -(?:store|key)pass "),
    (r"openssl", r" (?:pass:|-k )"),
    (r"htpasswd", r" -[a-zA-Z]*b[a-zA-Z]* \S+ \S+ "),
    (r"smbclient", r" -U ?[\w\\/.-]+%"),
    (r"curl", r" (?:-u ?|--user[ =]|--proxy-user )['\"]?[\w.@+-]*:"),
)
# Each is what stands directly before the password.
_BY_POSITION = (
    r"""(?:\.login|BasicAuth|DigestAuth|NetworkCredential|basic_?auth)\(["'][\w.@+-]+["'], ?""",
    r"\b(?:vault login|net user [\w.-]+) ",
)
_ORACLE = r"(?:jdbc:oracle:\w+:|\bsqlplus (?:-\w+ )?)\w+/"
_REDIS = r"(?:^|[\n\"]|> )AUTH "
_IDENTIFIED = r"(?i:identified (?:with \w+ )?(?:by|as)(?: password)?\s+|password\s*\(|\bpassword for \S+ ?= ?)"


def _argument(data: bytes, start: int, end: int) -> Bounds:
    if data[start] in b"\"'":
        start, end = start + 1, end - 1
    else:
        end = start + len(data[start:end].rstrip(b"'\\"))
    if start < end and not _VARIABLE.fullmatch(data, start, end):
        yield start, end


COMMANDS = (
    *(
        Detector(
            "credential",
            rf"\b{program} +(?:[\w.:/@'\"-]+ +){{0,2}}[-\\]",
            rf"\b{program}(?: {_REST})??{option}{_ARGUMENT}",
            _argument,
        )
        for program, option in _OPTIONS
    ),
    *(Detector("credential", rf"{before}['\"\w]", f"{before}{_STRING}", _argument) for before in _BY_POSITION),
    Detector("credential", rf"{_REDIS}\S", rf"{_REDIS}(?:default )?{_STRING}", _argument),
    Detector("credential", _ORACLE, rf"{_ORACLE}([^\s@]+)", _argument),
    Detector("credential", rf"{_IDENTIFIED}(?:['\"]|[A-Za-z]+\d)", f"{_IDENTIFIED}{_STRING}", _argument),
    Detector(
        "credential",
        r"\| ?(?:sudo -S|(?:sudo )?chpasswd|passwd --stdin|docker login)",
        rf"echo (?:-n )?{_ARGUMENT} ?\| ?(?:sudo -S|(?:sudo )?chpasswd|passwd --stdin|docker login)",
        _argument,
    ),
)
