apiVersion: v1
kind: Namespace
metadata:
  name: zonegate
  labels:
    pod-security.kubernetes.io/enforce: restricted
