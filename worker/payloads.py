"""The data converter, which encodes Temporal payloads as JSON with pydantic."""

from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import CompositePayloadConverter, DataConverter

_ENCODINGS = tuple(PydanticPayloadConverter().converters.values())


class _Shared(CompositePayloadConverter):
    """The SDK creates a converter for each run. Sharing the encodings builds each schema once."""

    def __init__(self) -> None:
        super().__init__(*_ENCODINGS)


DATA_CONVERTER = DataConverter(payload_converter_class=_Shared)
