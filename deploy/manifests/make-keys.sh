#!/usr/bin/env bash
# Makes the certificate and the webhook's secret that kustomization.yaml needs, in keys/. Keep that folder for upgrades.
set -euo pipefail
cd "$(dirname "$0")"
if [[ -e keys/webhook.yaml ]]; then
  echo "$PWD/keys is complete already; delete it to make new keys"
  exit
fi
umask 077
mkdir -p keys
cd keys

names=DNS:zonegate.zonegate.svc,DNS:zonegate.zonegate.svc.cluster.local,DNS:zonegate.zonegate,DNS:zonegate
names+=,DNS:zonegate-webhook.zonegate.svc,DNS:localhost,IP:127.0.0.1
for key in ca.key tls.key; do
  openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$key"
done
openssl req -x509 -key ca.key -subj /CN=zonegate-ca -days 3650 -out ca.crt
openssl req -new -key tls.key -subj /CN=zonegate |
  openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial -days 3650 -out tls.crt \
    -extfile <(printf 'subjectAltName=%s\nextendedKeyUsage=serverAuth\n' "$names")

secret=$(openssl rand -hex 24)
# One document in each file, as the kustomize of kubectl 1.30 needs.
cat >secret.yaml <<YAML
apiVersion: v1
kind: Secret
metadata: {namespace: zonegate, name: zonegate-webhook}
data:
  secret: $(printf %s "$secret" | openssl base64 -A)
YAML
cat >webhook.yaml <<YAML
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: zonegate}
webhooks:
YAML
for hook in evictions deletes updates; do
  cat >>webhook.yaml <<YAML
  - name: $hook.zonegate.io
    clientConfig:
      caBundle: $(openssl base64 -A -in ca.crt)
YAML
done
echo "made $PWD"
