apiVersion: v2
name: shimwright
description: Puts container runtimes on nodes. A node is either changed and proven to work, or left as it was.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
