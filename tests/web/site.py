"""A visitor with no browser."""

import re

import requests


class Site:
    def __init__(self, link):
        self.link = link
        self.url = link.partition("/?")[0]
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.get(link)

    def get(self, path, **options):
        return self._session.get(self.url + path, **options)

    def post(self, path, data=(), **options):
        form_key = re.search(r'name="form_key" value="(.+?)"', self.get("/launch/kinds").text)[1]
        return self._session.post(self.url + path, {"form_key": form_key, **dict(data)}, **options)
