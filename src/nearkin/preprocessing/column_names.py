"""What a column's name says about its values. All of the word lists are here."""

import re
from collections.abc import Sequence
from itertools import takewhile

_ENTITY = (
    r"(account|acct|ticket|invoice|order|contract|policy|case|record|serial|ref|reference|code|sku"
    r"|customer|client|member|patient|employee|student|user|passenger|subject|sample|row|seq"
    r"|phone|telephone|mobile|passport|ssn"
    r"|cuenta|contrato|factura|pedido|póliza|expediente|folio|cliente|paciente|c[oó]digo|dni"
    r"|tel[eé]fono|(сч[её]т|договор|заказ|клиент|пациент|телефон|паспорт|артикул)а?|инн|снилс)"  # noqa: RUF001
)
_NUMBER_SUFFIX = r"(no|nr|number|key|#|№|номер)"
_NUMBER_PREFIX = r"(nº|nro|n[uú]mero|c[oó]digo|№|#|номер|код)"
_IDENTIFIER = re.compile(
    rf"(.* )?(id|uuid|guid|ид)|{_ENTITY} ?(id|num|{_NUMBER_SUFFIX})"
    rf"|{_NUMBER_PREFIX}( de)? {_ENTITY}"
)
_IDENTIFIER_PREFIX = re.compile(r"(id|ид) .*")
# After a plural, as in "rooms no", a number is a count.
_SERIAL_NUMBER = re.compile(
    rf"{_ENTITY}( code)?|(.*[^s] )?{_NUMBER_SUFFIX}|{_NUMBER_PREFIX}|num|index|idx|level 0"
)
_COUNTER = re.compile(
    r"(column )?[\d ]*|n|i|s ?n|s[lr]|s[lr]? ?no|(row|line) ?(name|num|number)?s?|rank(ing)?"
    r"|obs|observation|item|entry|instance|respondent|participant"
)
_TIME = (
    r"date|time|datetime|timestamp|t|ts|dt|epoch|when|at|created|updated|modified"
    r"|year|yr|season|quarter|month|week|day|hour|minute|second"
    r"|fecha|año|mes|d[ií]a|hora|datum|jahr|tag|zeit|année|jour"
    r"|дата|время|год|месяц|день"
)
_TIME_WORD = re.compile(_TIME)
_QUANTITY_WORD = re.compile(
    rf"({_TIME}|age|dose|dosage|price|cost|amount|total|balance|salary|income|count|quantity|qty"
    r"|unit|score|size|length|height|width|depth|weight|distance|speed|duration|temp|temperature"
    r"|angle|percent|pct|floor|edad|precio|dosis|cantidad|alter|preis|возраст|цена|доза"
    r"|mg|kg|ml|mm|cm|km|ms|usd|eur)s?"
)
_LATITUDE = re.compile(r"lat|breit|широт|north|\by\b")
_LONGITUDE = re.compile(r"lon|lng|läng|долгот|east|\bx\b")
_LATITUDE_WORD = re.compile(r"lat|latitude?|latitudine|breitengrad|широта")
_LONGITUDE_WORD = re.compile(r"lon|lng|long|longitude?|longitudine|längengrad|долгота")
_UNNAMED = re.compile(r"(column \d+)?")
# What pandas, readr, Spark and Arrow call an index once they have read or stored it.
_STORED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|\.\.\.1|_c0|__index_level_\d+__")


def split_words(name: str) -> list[str]:
    """Split a name into case-folded words.

    >>> split_words("PassengerId"), split_words("passenger_id")
    (['passenger', 'id'], ['passenger', 'id'])
    """
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+|\d+|[#№]", separated.casefold())


def is_identifier_name(name: str) -> bool:
    """Return whether a name can only mean an identifier: "User ID", "order_no", "id_cliente"."""
    phrase = " ".join(split_words(name))
    if _IDENTIFIER_PREFIX.fullmatch(phrase):
        return not is_quantity_name(name)
    return _IDENTIFIER.fullmatch(phrase) is not None


def is_serial_number_name(name: str) -> bool:
    """Return whether a name can mean either an identifier or a quantity: "Account", "No"."""
    return _SERIAL_NUMBER.fullmatch(" ".join(split_words(name))) is not None


def is_counter_name(name: str) -> bool:
    """Return whether a name is usual for row numbers, as "n" and "obs" are, or has no word."""
    return is_serial_number_name(name) or bool(_COUNTER.fullmatch(" ".join(split_words(name))))


def is_quantity_name(name: str) -> bool:
    """Return whether a name has a word for a time, a measurement or a unit."""
    return any(map(_QUANTITY_WORD.fullmatch, split_words(name)))


def is_time_name(name: str) -> bool:
    """Return whether a name means a point in time, as a rate such as "hours per week" does not."""
    words = split_words(name)
    return "per" not in words and any(map(_TIME_WORD.fullmatch, words))


def is_stored_index_name(name: str) -> bool:
    """Return whether a library gave this name to an unnamed index, as in "Unnamed: 0"."""
    return _STORED_INDEX.fullmatch(name) is not None


def find_index_names(header: Sequence[str], target: str) -> list[str]:
    """Return the names of the columns that hold a data frame's unnamed index.

    The readers name an empty header cell "column N". Several of those with no named feature
    after them are a table whose features have no names, and not a multi-level index.

    >>> find_index_names(["column 1", "x", "column 3", "y"], target="y")
    ['column 1']
    """
    leading = list(takewhile(_UNNAMED.fullmatch, header))
    if len(leading) > 1 and not set(header) - {*leading, target}:
        leading = []
    return [*leading, *filter(is_stored_index_name, header)]


def find_coordinate_names(names: Sequence[str]) -> list[str]:
    """Return the latitude's name and the longitude's, or none unless there is one of each.

    >>> find_coordinate_names(["population", "store_lng", "Latitude"])
    ['Latitude', 'store_lng']
    """
    latitudes, longitudes = (
        [name for name in names if any(map(pattern.fullmatch, split_words(name)))]
        for pattern in (_LATITUDE_WORD, _LONGITUDE_WORD)
    )
    is_pair = len(latitudes) == len(longitudes) == 1 and latitudes != longitudes
    return latitudes + longitudes if is_pair else []


def find_latitude_name(first: str, second: str) -> str | None:
    """Return which of two coordinates is the latitude, or None if the names do not say.

    Only the words in which the names differ count.

    >>> find_latitude_name("platform_lng", "platform_lat")
    'platform_lat'
    """

    def score_latitude(name: str, other: str) -> int:
        phrase = " ".join(set(split_words(name)) - set(split_words(other)))
        return bool(_LATITUDE.search(phrase)) - bool(_LONGITUDE.search(phrase))

    difference = score_latitude(first, second) - score_latitude(second, first)
    return None if difference == 0 else first if difference > 0 else second
