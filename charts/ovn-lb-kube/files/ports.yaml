# Written by tools/genchart.py. Do not edit.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ovn-lb-kube-ports
  namespace: ovn-lb-system
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ovn-lb-kube-ports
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
  - ovn-lb-kube-ports
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ovn-lb-kube-ports
  namespace: ovn-lb-system
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ovn-lb-kube-ports
subjects:
- kind: ServiceAccount
  name: ovn-lb-kube-ports
  namespace: ovn-lb-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovn-lb-kube-ports
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
rules:
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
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
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - list
  - watch
- apiGroups:
  - ovn-lb.openstack.org
  resources:
  - podports
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ovn-lb.openstack.org
  resources:
  - portpoolqueries
  verbs:
  - list
  - watch
  - delete
- apiGroups:
  - ovn-lb.openstack.org
  resources:
  - portpoolrequests
  verbs:
  - list
  - watch
  - delete
- apiGroups:
  - ovn-lb.openstack.org
  resources:
  - portpoolqueries/status
  verbs:
  - patch
- apiGroups:
  - ovn-lb.openstack.org
  resources:
  - portpoolrequests/status
  verbs:
  - patch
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
  name: ovn-lb-kube-ports
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ovn-lb-kube-ports
subjects:
- kind: ServiceAccount
  name: ovn-lb-kube-ports
  namespace: ovn-lb-system
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podports.ovn-lb.openstack.org
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
spec:
  group: ovn-lb.openstack.org
  scope: Namespaced
  names:
    kind: PodPort
    plural: podports
    singular: podport
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Port
      jsonPath: .status.portID
      type: string
    - name: Address
      jsonPath: .status.addresses[0]
      type: string
    - name: VLAN
      jsonPath: .status.vlanID
      type: string
    - name: Node
      jsonPath: .spec.nodeName
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              podUID:
                type: string
              nodeName:
                type: string
            required:
            - podUID
            - nodeName
          status:
            type: object
            properties:
              portID:
                type: string
              mac:
                type: string
              mtu:
                type: integer
              addresses:
                type: array
                items:
                  type: string
              routes:
                type: array
                items:
                  type: object
                  properties:
                    destination:
                      type: string
                    gateway:
                      type: string
              vlanID:
                type: integer
              parentMAC:
                type: string
            required:
            - portID
            - mac
            - mtu
            - addresses
        required:
        - spec
        - status
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: portpoolqueries.ovn-lb.openstack.org
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
spec:
  group: ovn-lb.openstack.org
  scope: Cluster
  names:
    kind: PortPoolQuery
    plural: portpoolqueries
    singular: portpoolquery
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              action:
                type: string
                enum:
                - list
                - show
              nodes:
                type: array
                items:
                  type: string
              networkID:
                type: string
            required:
            - action
          status:
            type: object
            properties:
              pools:
                type: array
                items:
                  type: object
                  properties:
                    node:
                      type: string
                    driver:
                      type: string
                    projectID:
                      type: string
                    networkID:
                      type: string
                    trunkID:
                      type: string
                    failure:
                      type: string
                    idle:
                      type: integer
                    held:
                      type: integer
                    recycling:
                      type: integer
                    waiting:
                      type: integer
                    subnetIDs:
                      type: array
                      items:
                        type: string
              ports:
                type: array
                items:
                  type: object
                  properties:
                    node:
                      type: string
                    portID:
                      type: string
                    state:
                      type: string
                    pod:
                      type: string
                    addresses:
                      type: array
                      items:
                        type: string
                    securityGroupIDs:
                      type: array
                      items:
                        type: string
                    vlanID:
                      type: integer
              problems:
                type: array
                items:
                  type: string
        required:
        - spec
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: portpoolrequests.ovn-lb.openstack.org
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
spec:
  group: ovn-lb.openstack.org
  scope: Cluster
  names:
    kind: PortPoolRequest
    plural: portpoolrequests
    singular: portpoolrequest
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              action:
                type: string
                enum:
                - populate
                - free
                - drop-group
              nodes:
                type: array
                items:
                  type: string
              networkID:
                type: string
              namespace:
                type: string
              count:
                type: integer
                minimum: 1
                maximum: 1000
              securityGroupID:
                type: string
            required:
            - action
            x-kubernetes-validations:
            - rule: self.action != 'drop-group' || has(self.securityGroupID)
              message: it needs securityGroupID
          status:
            type: object
            properties:
              pools:
                type: array
                items:
                  type: object
                  properties:
                    node:
                      type: string
                    driver:
                      type: string
                    projectID:
                      type: string
                    networkID:
                      type: string
                    trunkID:
                      type: string
                    failure:
                      type: string
                    idle:
                      type: integer
                    held:
                      type: integer
                    recycling:
                      type: integer
                    waiting:
                      type: integer
                    subnetIDs:
                      type: array
                      items:
                        type: string
              ports:
                type: array
                items:
                  type: object
                  properties:
                    node:
                      type: string
                    portID:
                      type: string
                    state:
                      type: string
                    pod:
                      type: string
                    addresses:
                      type: array
                      items:
                        type: string
                    securityGroupIDs:
                      type: array
                      items:
                        type: string
                    vlanID:
                      type: integer
              problems:
                type: array
                items:
                  type: string
        required:
        - spec
    subresources:
      status: {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovn-lb-kube-pools-viewer
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
rules:
- apiGroups:
  - ovn-lb.openstack.org
  resources:
  - portpoolqueries
  verbs:
  - create
  - get
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovn-lb-kube-pools-operator
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
rules:
- apiGroups:
  - ovn-lb.openstack.org
  resources:
  - portpoolqueries
  verbs:
  - create
  - get
  - delete
- apiGroups:
  - ovn-lb.openstack.org
  resources:
  - portpoolrequests
  verbs:
  - create
  - get
  - delete
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ovn-lb-cni
  namespace: ovn-lb-system
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovn-lb-cni
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
rules:
- apiGroups:
  - ovn-lb.openstack.org
  resources:
  - podports
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ovn-lb-cni
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ovn-lb-cni
subjects:
- kind: ServiceAccount
  name: ovn-lb-cni
  namespace: ovn-lb-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ovn-lb-cni
  namespace: ovn-lb-system
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ovn-lb-cni
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ovn-lb-cni
    spec:
      serviceAccountName: ovn-lb-cni
      priorityClassName: system-node-critical
      nodeSelector:
        ovn-lb.openstack.org/cni: 'true'
      tolerations:
      - operator: Exists
      hostNetwork: true
      hostPID: true
      dnsPolicy: Default
      containers:
      - name: install
        image: ''
        command:
        - ovn-lb-cni
        - install
        resources:
          requests:
            cpu: 10m
            memory: 50Mi
        securityContext:
          runAsUser: 0
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          seLinuxOptions:
            type: spc_t
        volumeMounts:
        - name: plugins
          mountPath: /opt/cni/bin
          mountPropagation: HostToContainer
        - name: configurations
          mountPath: /etc/cni/net.d
          mountPropagation: HostToContainer
        - name: openvswitch
          mountPath: /run/openvswitch
          mountPropagation: HostToContainer
        - name: netns
          mountPath: /run/netns
          mountPropagation: HostToContainer
      volumes:
      - name: plugins
        hostPath:
          path: /opt/cni/bin
          type: DirectoryOrCreate
      - name: configurations
        hostPath:
          path: /etc/cni/net.d
          type: DirectoryOrCreate
      - name: openvswitch
        hostPath:
          path: /run/openvswitch
          type: DirectoryOrCreate
      - name: netns
        hostPath:
          path: /run/netns
          type: DirectoryOrCreate
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ovn-lb-kube-ports
  namespace: ovn-lb-system
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: ovn-lb-kube-ports
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ovn-lb-kube-ports
  namespace: ovn-lb-system
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: ovn-lb-kube-ports
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ovn-lb-kube-ports
    spec:
      serviceAccountName: ovn-lb-kube-ports
      priorityClassName: system-cluster-critical
      hostNetwork: true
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
      - key: node.kubernetes.io/not-ready
        operator: Exists
        effect: NoSchedule
      - key: node.kubernetes.io/network-unavailable
        operator: Exists
        effect: NoSchedule
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: ovn-lb-kube-ports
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
        - ports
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
