# Written by tools/genchart.py. Do not edit.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ovn-lb-kube
  namespace: ovn-lb-system
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ovn-lb-kube
  namespace: ovn-lb-system
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - update
  resourceNames:
  - ovn-lb-kube
  - ovn-lb-kube-services
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ovn-lb-kube
  namespace: ovn-lb-system
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ovn-lb-kube
subjects:
- kind: ServiceAccount
  name: ovn-lb-kube
  namespace: ovn-lb-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovn-lb-kube
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
rules:
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - get
  resourceNames:
  - kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ovn-lb-kube
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ovn-lb-kube
subjects:
- kind: ServiceAccount
  name: ovn-lb-kube
  namespace: ovn-lb-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovn-lb-kube-services
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
rules:
- apiGroups:
  - ''
  resources:
  - services
  verbs:
  - list
  - watch
  - patch
- apiGroups:
  - ''
  resources:
  - services/status
  verbs:
  - patch
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ovn-lb-kube-services
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ovn-lb-kube-services
subjects:
- kind: ServiceAccount
  name: ovn-lb-kube
  namespace: ovn-lb-system
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ovn-lb-kube
  namespace: ovn-lb-system
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: ovn-lb-kube
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ovn-lb-kube
  namespace: ovn-lb-system
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 100%
  selector:
    matchLabels:
      app.kubernetes.io/name: ovn-lb-kube
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ovn-lb-kube
    spec:
      serviceAccountName: ovn-lb-kube
      priorityClassName: system-cluster-critical
      hostNetwork: false
      dnsPolicy: Default
      tolerations:
      - key: node-role.kubernetes.io/control-plane
        operator: Exists
        effect: NoSchedule
      - key: node.cloudprovider.kubernetes.io/uninitialized
        operator: Exists
        effect: NoSchedule
      - key: CriticalAddonsOnly
        operator: Exists
        effect: NoSchedule
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: ovn-lb-kube
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: controller
        image: ''
        command:
        - ovn-lb-kube
        - controller
        - --config-file
        - /etc/ovn-lb-kube/ovn-lb-kube.conf
        - --part
        - services
        env:
        - name: OS_CLIENT_CONFIG_FILE
          value: /etc/ovn-lb-kube/clouds.yaml
        - name: OVN_LB_KUBE_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        ports:
        - name: health
          containerPort: 9797
        startupProbe:
          httpGet:
            path: /healthz
            port: health
          timeoutSeconds: 5
          failureThreshold: 18
        livenessProbe:
          httpGet:
            path: /healthz
            port: health
          timeoutSeconds: 5
        readinessProbe:
          httpGet:
            path: /readyz
            port: health
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 100m
            memory: 200Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - name: config
          mountPath: /etc/ovn-lb-kube
          readOnly: true
        - name: tmp
          mountPath: /tmp
      volumes:
      - name: config
        secret:
          secretName: ovn-lb-kube
      - name: tmp
        emptyDir:
          medium: Memory
