apiVersion: v2
name: rollcall
description: The XdsConfig CRD of rollcall, which says whether a config change has reached the Envoy proxies
version: 0.1.0
appVersion: "0.1.0"
