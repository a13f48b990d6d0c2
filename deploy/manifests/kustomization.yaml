# Run ./make-keys.sh once, then `kubectl apply -k .`. zonegate.yaml is rendered from the chart by `make generate`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - zonegate.yaml
images:
  - name: zonegate
    newName: zonegate
secretGenerator:
  - name: zonegate-tls
    namespace: zonegate
    type: kubernetes.io/tls
    files: [keys/ca.crt, keys/tls.crt, keys/tls.key]
    options: {disableNameSuffixHash: true}
patches:
  - path: keys/secret.yaml
  - path: keys/webhook.yaml
