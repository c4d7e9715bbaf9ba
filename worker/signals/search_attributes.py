"""Which of our search attributes Temporal knows. Setting any other would stall a workflow."""

import asyncio
import logging
from datetime import timedelta
from typing import NoReturn

from temporalio.client import Client
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes
from temporalio.service import RPCError, RPCStatusCode

from poolkeeper.activities.cache.cache import Cache
from poolkeeper.activities.observe import search_attributes
from poolkeeper.api.names import SEARCH_ATTRIBUTES, PoolRef
from poolkeeper.plan.status.overview import Phase

log = logging.getLogger(__name__)

_EVERY_SECONDS = 60
_TIMEOUT = timedelta(seconds=2)
_REFUSALS = (
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNIMPLEMENTED,
)


async def find_search_attributes(temporal: Client, world: Cache) -> None:
    """By using each in a query. Listing them takes an administrator's rights."""

    async def is_known(name: str) -> bool:
        try:
            # Only a Keyword can be compared so.
            await temporal.count_workflows(f'{name} STARTS_WITH "?"', rpc_timeout=_TIMEOUT)
        except RPCError as error:
            return error.status not in _REFUSALS and name in world.search_attributes
        return True

    answers = await asyncio.gather(*map(is_known, SEARCH_ATTRIBUTES))
    known = frozenset(name for name, yes in zip(SEARCH_ATTRIBUTES, answers, strict=True) if yes)
    if known != world.search_attributes:
        log.info("Search attributes in use: %s", ", ".join(sorted(known)) or "none")
        world.search_attributes = known


async def follow_search_attributes(temporal: Client, world: Cache) -> NoReturn:
    while True:
        await asyncio.sleep(_EVERY_SECONDS)
        await find_search_attributes(temporal, world)


def first_attributes(world: Cache, ref: PoolRef, phase: Phase | None) -> TypedSearchAttributes:
    """To start a workflow with."""
    values = search_attributes(world.search_attributes, ref, phase).items()
    pairs = [SearchAttributePair(SearchAttributeKey.for_keyword(k), v) for k, v in values]
    return TypedSearchAttributes(pairs)
