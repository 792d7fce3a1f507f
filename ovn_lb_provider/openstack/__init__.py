"""One client for each OpenStack service. The provider and the Kubernetes side both use them."""

from typing import Any

Json = dict[str, Any]
