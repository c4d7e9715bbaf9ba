"""Keeping the cache current, by watching Kubernetes and polling registries and routers."""
