"""A small synchronous JSON client, so that tests check the operator with code it does not share.

Objects are addressed by plural: `api.get("pods", "a", namespace)`, `api.list("pods", namespace)`.
A plural that is not in KINDS is written with its API version: "scheduling.volcano.sh/v1beta1/podgroups".
"""

import json
from functools import cache

import requests
from requests.adapters import HTTPAdapter, Retry

from tests.support.waiting import wait_for

KINDS = {
    "v1": "configmaps endpoints events limitranges namespaces nodes persistentvolumeclaims pods "
    "resourcequotas secrets serviceaccounts services",
    "apps/v1": "deployments",
    "apiextensions.k8s.io/v1": "customresourcedefinitions",
    "autoscaling/v2": "horizontalpodautoscalers",
    "batch/v1": "jobs",
    "coordination.k8s.io/v1": "leases",
    "kubeflow.org/v1": "pytorchjobs",
    "rbac.authorization.k8s.io/v1": "clusterrolebindings clusterroles rolebindings roles",
}
API_VERSIONS = {plural: version for version, plurals in KINDS.items() for plural in plurals.split()}


class ApiFailure(Exception):  # noqa: N818 - ApiError is the product's
    def __init__(self, response):
        self.status = response.status_code
        try:
            self.message = response.json()["message"]
        except (ValueError, KeyError):
            self.message = response.text
        super().__init__(f"{self.status}: {self.message}")


def path_of(plural, namespace=None, name=None, subresource=None):
    version, _, plural = plural.rpartition("/")
    version = version or API_VERSIONS[plural]
    prefix = "/api/v1" if version == "v1" else f"/apis/{version}"
    return "/".join(
        filter(None, [prefix, namespace and f"namespaces/{namespace}", plural, name, subresource])
    )


class Api:
    def __init__(self, url, token, ca_file):
        self.url = url
        self._session = requests.Session()
        self._session.trust_env = False
        # Like kubectl, it obeys Retry-After, which the server sends while it swaps in a changed CRD.
        retry = Retry(total=10, connect=0, read=False, other=0, allowed_methods=None, raise_on_status=False)
        self._session.mount(url, HTTPAdapter(max_retries=retry))
        self._session.verify = str(ca_file)
        self._session.headers["Authorization"] = f"Bearer {token}"
        self._discover = cache(lambda path: self.request("GET", path)["resources"])

    def send(self, method, path, body=None, content_type="application/json", **params):
        """The raw response, whatever its status."""
        data = None if body is None else json.dumps(body)
        headers = {"Content-Type": content_type}
        return self._session.request(
            method, self.url + path, data=data, headers=headers, params=params, timeout=60
        )

    def request(self, method, path, body=None, content_type="application/json", **params):
        response = self.send(method, path, body, content_type, **params)
        if not response.ok:
            raise ApiFailure(response)
        return response.json()

    def create(self, obj, namespace=None, **params):
        return self.request("POST", self._collection_of(obj, namespace), obj, **params)

    def apply(self, obj, namespace=None, **params):
        """Server-side apply."""
        path = f"{self._collection_of(obj, namespace)}/{obj['metadata']['name']}"
        params = {"fieldManager": "tests", "force": "true", **params}
        return self.request("PATCH", path, obj, "application/apply-patch+yaml", **params)

    def replace(self, obj, subresource=None):
        path = "/".join(filter(None, [self._collection_of(obj, None), obj["metadata"]["name"], subresource]))
        return self.request("PUT", path, obj)

    def get(self, plural, name, namespace=None):
        """The object, or None if there is none."""
        try:
            return self.request("GET", path_of(plural, namespace, name))
        except ApiFailure as failure:
            if failure.status == 404:
                return None
            raise

    def list(self, plural, namespace=None, labels=None, fields=None):
        path = path_of(plural, namespace)
        return self.request("GET", path, labelSelector=labels, fieldSelector=fields)["items"]

    def patch(self, plural, name, namespace, patch, subresource=None):
        """A JSON merge patch; `namespace` is None for a cluster-scoped object."""
        path = path_of(plural, namespace, name, subresource)
        return self.request("PATCH", path, patch, "application/merge-patch+json")

    def delete(self, plural, name=None, namespace=None, **options):
        """Without a name, the whole collection. Options are DeleteOptions: gracePeriodSeconds=0."""
        return self.request("DELETE", path_of(plural, namespace, name), options)

    def wait_until_served(self, crd):
        """Not `kubectl wait`: a new CRD has `conditions: null` for a moment, and that ends it in an error."""
        spec = crd["spec"]
        prefix = f"/apis/{spec['group']}/{spec['versions'][0]['name']}"
        plural = spec["names"]["plural"]
        wait_for(lambda: f'"{plural}"' in self.send("GET", prefix).text, f"{plural} to be discovered")
        wait_for(lambda: self.send("GET", f"{prefix}/{plural}").ok, f"{plural} to be served")

    def _collection_of(self, obj, namespace):
        version = obj["apiVersion"]
        prefix = "/api/v1" if version == "v1" else f"/apis/{version}"
        for _ in range(2):
            for resource in self._discover(prefix):
                if resource["kind"] == obj["kind"] and "/" not in resource["name"]:
                    namespace = namespace or obj["metadata"].get("namespace")
                    return path_of(f"{version}/{resource['name']}", resource["namespaced"] and namespace)
            self._discover.cache_clear()
        raise LookupError(f"The API server has no {obj['kind']} in {version}")
