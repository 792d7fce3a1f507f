"""A connection to OpenStack whose HTTP requests a function answers, with no socket."""

import json
from http import HTTPStatus
from urllib.parse import parse_qs, urlsplit

from keystoneauth1 import session, token_endpoint
from openstack.connection import Connection
from requests import Response
from requests.adapters import BaseAdapter

from ovn_lb_provider.errors import Unavailable


class _Wire(BaseAdapter):
    def __init__(self, answer):
        super().__init__()
        self._answer = answer

    def send(self, request, **options):
        url = urlsplit(request.url)
        path = [each for each in url.path.split("/") if each not in ("", "v2", "v2.0", "lbaas")]
        try:
            status, body = self._answer(
                request.method, path, parse_qs(url.query), json.loads(request.body or "null")
            )
        except Unavailable:
            status, body = 503, {}
        response = Response()
        response.request, response.url, response.reason = (
            request,
            request.url,
            HTTPStatus(status).phrase,
        )
        response.status_code, response._content = status, json.dumps(body).encode()
        return response

    def close(self):
        pass


def connection(answer, project_id="service"):
    """`answer(method, path, query, body)` returns a status and a body. `path` is a list.

    If it raises `Unavailable`, the client gets a 503.
    """
    auth = token_endpoint.Token("http://cloud.invalid", "token")
    auth.get_project_id = lambda *arguments, **options: project_id
    made = session.Session(auth)
    made.session.trust_env = False
    made.mount("http://", _Wire(answer))
    return Connection(session=made)
