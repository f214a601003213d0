"""Pass requests on to the API server."""

import ssl

import httpx
from fastapi_proxy_lib.core.http import ReverseHttpProxy
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send


def forwarding(server: str, certified: ssl.SSLContext, anonymous: ssl.SSLContext) -> ASGIApp:
    """A controller sends the token of its own account, which a certificate would override."""

    def proxy(context: ssl.SSLContext) -> ReverseHttpProxy:
        client = httpx.AsyncClient(verify=context, timeout=None, limits=httpx.Limits(), trust_env=False)
        return ReverseHttpProxy(client, base_url=f"{server}/")

    by_certificate, by_token = proxy(certified), proxy(anonymous)

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        chosen = by_token if "authorization" in request.headers else by_certificate
        response = await chosen.proxy(request=request, path=request.url.path.removeprefix("/"))
        await response(scope, receive, send)

    return application
