"""Finding which search attributes Temporal knows. Setting an unknown one stalls a workflow."""

import asyncio
import logging
from itertools import compress

from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.service import RPCStatusCode as Code

from poolkeeper.activities.cache.cache import Cache
from poolkeeper.api.names import SEARCH_ATTRIBUTES
from poolkeeper.worker.signals.workflow_client import RPC_TIMEOUT

log = logging.getLogger(__name__)

_REJECTED = (Code.INVALID_ARGUMENT, Code.PERMISSION_DENIED, Code.UNIMPLEMENTED)


async def find_search_attributes(temporal: Client, cache: Cache) -> None:
    """Try each attribute in a query, because listing them takes an administrator's rights."""

    async def is_known(name: str) -> bool:
        try:
            # Only an attribute of the type Keyword accepts STARTS_WITH.
            await temporal.count_workflows(f'{name} STARTS_WITH "?"', rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            return error.status not in _REJECTED and name in cache.search_attributes
        return True

    results = await asyncio.gather(*map(is_known, SEARCH_ATTRIBUTES))
    known = frozenset(compress(SEARCH_ATTRIBUTES, results))
    if known != cache.search_attributes:
        log.info("Search attributes in use: %s", ", ".join(sorted(known)) or "none")
        cache.search_attributes = known
