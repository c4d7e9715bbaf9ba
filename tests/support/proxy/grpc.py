"""The handler for Temporal's gRPC API, which can require TLS, a client certificate or an API key.

A fault may answer with a status code and a message, or with a serialized reply.
"""

from functools import partial

import grpc
from temporalio.api.workflowservice import v1 as rpc

from support.proxy.core import HOST, Call, Proxy


class GrpcProxy(Proxy, grpc.GenericRpcHandler):
    def __init__(self, upstream, authority=None, *, host=HOST, mutual=False, api_keys=None):
        super().__init__()
        self._upstream, self._authority = upstream, authority
        self._host, self._mutual = host, mutual
        self.api_keys = api_keys

    def count(self, method):
        return sum(call.method == method for call in self.calls)

    def fail(self, method, code, message):
        return self.faults.add((code, message), lambda call: call.method == method)

    def rewrite(self, method, edit):
        """Let `edit` change each reply in place."""

        async def answer(call):
            reply = getattr(rpc, f"{method}Response").FromString(await call.deliver())
            edit(reply)
            return reply.SerializeToString()

        return self.faults.add(answer, lambda call: call.method == method)

    def service(self, details):
        return grpc.unary_unary_rpc_method_handler(partial(self._handle, details))

    async def _listen(self):
        channel = grpc.aio.insecure_channel(self._upstream, [("grpc.enable_http_proxy", 0)])
        self._channel = await self._stack.enter_async_context(channel)
        server = grpc.aio.server(handlers=[self])
        if self._authority:
            pair = self._authority.issue(self._host)
            credentials = grpc.ssl_server_credentials(
                [(pair["tls.key"].encode(), pair["tls.crt"].encode())],
                self._authority.pem.encode() if self._mutual else None,
                require_client_auth=self._mutual,
            )
            port = server.add_secure_port(f"{HOST}:0", credentials)
        else:
            port = server.add_insecure_port(f"{HOST}:0")
        await server.start()
        self._stack.push_async_callback(server.stop, 0)
        return port

    async def _handle(self, details, request, context):
        metadata = dict(details.invocation_metadata)
        key = metadata.get("authorization", "").removeprefix("Bearer ")
        if self.api_keys is not None and key not in self.api_keys:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, f"unknown key {key}")
        call = Call(details.method.rpartition("/")[2], details.method, data=request)
        call.deliver = partial(self._deliver, call, metadata, context)
        answer = await self._answer(call)
        if isinstance(answer, tuple):
            await context.abort(*answer)
        return await call.deliver() if answer is None else answer

    async def _deliver(self, call, metadata, context):
        forwarded = [(k, v) for k, v in metadata.items() if k.startswith(("client-", "temporal-"))]
        send = self._channel.unary_unary(call.path)
        try:
            reply = await send(call.data, timeout=context.time_remaining(), metadata=forwarded)
        except grpc.aio.AioRpcError as error:
            await context.abort(error.code(), error.details(), tuple(error.trailing_metadata()))
        await self._replied(call, 200, reply)
        return reply
