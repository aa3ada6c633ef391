# First: kubectl create secret generic redbrook --from-literal=store=redis://… --from-literal=token=…
apiVersion: apps/v1
kind: Deployment
metadata: {name: redbrook-worker}
spec:
  replicas: 2
  selector:
    matchLabels: {app: redbrook-worker}
  template:
    metadata:
      labels: {app: redbrook-worker}
    spec:
      containers:
        - name: worker
          image: registry.example.com/redbrook:0.1.0 # where you pushed it
          args: [worker, --listen, "0.0.0.0:9400", --log-format, json]
          env:
            - name: REDBROOK_STORE
              valueFrom: {secretKeyRef: {name: redbrook, key: store}}
          ports: [{name: metrics, containerPort: 9400}]
          livenessProbe: {httpGet: {path: /health, port: metrics}}
          readinessProbe: {httpGet: {path: /ready, port: metrics}}
          resources:
            requests: {cpu: "1", memory: 512Mi}
---
# Reach it with: kubectl port-forward deployment/redbrook-console 8080
apiVersion: apps/v1
kind: Deployment
metadata: {name: redbrook-console}
spec:
  selector:
    matchLabels: {app: redbrook-console}
  template:
    metadata:
      labels: {app: redbrook-console}
    spec:
      containers:
        - name: console
          image: registry.example.com/redbrook:0.1.0 # where you pushed it
          args: [console, --listen, "0.0.0.0:8080", --log-format, json]
          env:
            - name: REDBROOK_STORE
              valueFrom: {secretKeyRef: {name: redbrook, key: store}}
            - name: REDBROOK_CONSOLE_TOKEN
              valueFrom: {secretKeyRef: {name: redbrook, key: token}}
          ports: [{name: http, containerPort: 8080}]
          livenessProbe: {httpGet: {path: /health, port: http}}
