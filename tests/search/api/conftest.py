import pytest
from django.test import Client

from search import accounts
from search.accounts import TokenKind


class Api:
    """Calls the API with a token, and checks each answer's status."""

    def __init__(self, user, kind=TokenKind.PERSONAL):
        self.secret = accounts.create_token(user, "test", kind)[1]
        self.client = Client(enforce_csrf_checks=True, headers={"Authorization": f"Bearer {self.secret}"})

    def get(self, path, status=200, **query):
        return self._read(self.client.get(f"/api/v1{path}", query), status)

    def post(self, path, body="", status=200):
        return self._read(self.client.post(f"/api/v1{path}", body, content_type="application/json"), status)

    def patch(self, path, body, status=200):
        return self._read(self.client.patch(f"/api/v1{path}", body, content_type="application/json"), status)

    def upload(self, path, file, status=200):
        return self._read(self.client.post(f"/api/v1{path}", {"file": file}), status)

    def _read(self, response, status):
        assert response.status_code == status, response.getvalue()
        return response.getvalue() if response.streaming else response.json()


@pytest.fixture
def api_as(db):
    return Api


@pytest.fixture
def api(db):
    return Api(accounts.owner())
