"""Payloads as pydantic's JSON."""

from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import CompositePayloadConverter, DataConverter

_ENCODINGS = tuple(PydanticPayloadConverter().converters.values())


class _Shared(CompositePayloadConverter):
    """The SDK makes a converter for each run, and pydantic's would build every schema anew."""

    def __init__(self) -> None:
        super().__init__(*_ENCODINGS)


DATA_CONVERTER = DataConverter(payload_converter_class=_Shared)
