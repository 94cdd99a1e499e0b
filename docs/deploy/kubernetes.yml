# Needs a Secret named lastcall with DATABASE_URL, REDIS_URL and API_TOKEN.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lastcall-api
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app: lastcall-api }
  template:
    metadata:
      labels: { app: lastcall-api }
    spec:
      terminationGracePeriodSeconds: 20 # a delay of 5, a drain of 10, and closing up
      enableServiceLinks: false
      containers:
        - name: api
          image: lastcall:devel
          envFrom:
            - secretRef: { name: lastcall }
          env:
            - { name: SERVICES, value: api }
            - { name: ADMIN_ADDR, value: ":8081" }
            - { name: SHUTDOWN_GRACE_PERIOD, value: 20s }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 8081 }
          startupProbe: # migrations run before anything listens
            httpGet: { path: /livez, port: admin }
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /livez, port: admin }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: tmp, mountPath: /tmp } # large uploads spill here
      volumes:
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: lastcall-api
spec:
  selector: { app: lastcall-api }
  ports:
    - { port: 80, targetPort: http }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lastcall-worker
spec:
  replicas: 2
  selector:
    matchLabels: { app: lastcall-worker }
  template:
    metadata:
      labels: { app: lastcall-worker }
    spec:
      terminationGracePeriodSeconds: 35 # a drain of 30, and closing up
      enableServiceLinks: false
      containers:
        - name: worker
          image: lastcall:devel
          envFrom:
            - secretRef: { name: lastcall }
          env:
            - { name: SERVICES, value: worker } # and any services of your own
            - { name: ADMIN_ADDR, value: ":8081" }
            - { name: SHUTDOWN_GRACE_PERIOD, value: 35s }
          ports:
            - { name: admin, containerPort: 8081 }
          startupProbe:
            httpGet: { path: /livez, port: admin }
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /livez, port: admin }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
