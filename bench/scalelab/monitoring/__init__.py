"""Prometheus and Grafana: their configuration, rules and dashboard."""
