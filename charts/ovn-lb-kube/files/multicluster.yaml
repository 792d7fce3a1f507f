# Written by tools/genchart.py. Do not edit.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ovn-lb-kube-multicluster
  namespace: ovn-lb-system
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ovn-lb-kube-multicluster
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
  - ovn-lb-kube-multicluster
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ovn-lb-kube-multicluster
  namespace: ovn-lb-system
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ovn-lb-kube-multicluster
subjects:
- kind: ServiceAccount
  name: ovn-lb-kube-multicluster
  namespace: ovn-lb-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovn-lb-kube-multicluster
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
rules:
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - services
  verbs:
  - list
  - watch
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - multicluster.x-k8s.io
  resources:
  - serviceexports
  verbs:
  - list
  - watch
- apiGroups:
  - multicluster.x-k8s.io
  resources:
  - serviceexports/status
  verbs:
  - update
- apiGroups:
  - multicluster.x-k8s.io
  resources:
  - serviceimports
  verbs:
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - multicluster.x-k8s.io
  resources:
  - serviceimports/status
  verbs:
  - update
- apiGroups:
  - ovn-lb.openstack.org
  resources:
  - exportedservices
  verbs:
  - list
  - watch
- apiGroups:
  - ovn-lb.openstack.org
  resources:
  - endpointsliceexports
  verbs:
  - list
  - watch
- apiGroups:
  - ovn-lb.openstack.org
  resources:
  - clustersetservices
  verbs:
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - list
  - watch
  - create
  - patch
  resourceNames:
  - ovn-lb-kube-member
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
  name: ovn-lb-kube-multicluster
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ovn-lb-kube-multicluster
subjects:
- kind: ServiceAccount
  name: ovn-lb-kube-multicluster
  namespace: ovn-lb-system
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: serviceexports.multicluster.x-k8s.io
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
  annotations:
    api-approved.kubernetes.io: unapproved, a stand-in
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names:
    kind: ServiceExport
    plural: serviceexports
    singular: serviceexport
    shortNames:
    - svcex
    - svcexport
    categories:
    - multicluster
  versions:
  - name: v1beta1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Valid
      jsonPath: .status.conditions[?(@.type=="Valid")].status
      type: string
    - name: Ready
      jsonPath: .status.conditions[?(@.type=="Ready")].status
      type: string
    - name: Conflict
      jsonPath: .status.conditions[?(@.type=="Conflict")].status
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
              exportedLabels:
                type: object
                additionalProperties:
                  type: string
              exportedAnnotations:
                type: object
                additionalProperties:
                  type: string
          status:
            type: object
            properties:
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                      format: date-time
                    observedGeneration:
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
    subresources:
      status: {}
  - name: v1alpha1
    served: true
    storage: false
    additionalPrinterColumns:
    - name: Valid
      jsonPath: .status.conditions[?(@.type=="Valid")].status
      type: string
    - name: Ready
      jsonPath: .status.conditions[?(@.type=="Ready")].status
      type: string
    - name: Conflict
      jsonPath: .status.conditions[?(@.type=="Conflict")].status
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
              exportedLabels:
                type: object
                additionalProperties:
                  type: string
              exportedAnnotations:
                type: object
                additionalProperties:
                  type: string
          status:
            type: object
            properties:
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                      format: date-time
                    observedGeneration:
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: serviceimports.multicluster.x-k8s.io
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
  annotations:
    api-approved.kubernetes.io: unapproved, a stand-in
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names:
    kind: ServiceImport
    plural: serviceimports
    singular: serviceimport
    shortNames:
    - svcim
    - svcimport
    categories:
    - multicluster
  versions:
  - name: v1beta1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Type
      jsonPath: .spec.type
      type: string
    - name: IP
      jsonPath: .spec.ips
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
              type:
                type: string
                enum:
                - ClusterSetIP
                - Headless
              ports:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      pattern: ^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$
                    protocol:
                      type: string
                      enum:
                      - TCP
                      - UDP
                      - SCTP
                    port:
                      type: integer
                      minimum: 1
                      maximum: 65535
                    appProtocol:
                      type: string
                      maxLength: 317
                  required:
                  - port
              ips:
                type: array
                items:
                  type: string
                maxItems: 2
              ipFamilies:
                type: array
                items:
                  type: string
                  enum:
                  - IPv4
                  - IPv6
                maxItems: 2
              sessionAffinity:
                type: string
              sessionAffinityConfig:
                type: object
                properties:
                  clientIP:
                    type: object
                    properties:
                      timeoutSeconds:
                        type: integer
                        minimum: 1
                        maximum: 86400
              internalTrafficPolicy:
                type: string
              trafficDistribution:
                type: string
            required:
            - type
            - ports
          status:
            type: object
            properties:
              clusters:
                type: array
                items:
                  type: object
                  properties:
                    cluster:
                      type: string
                  required:
                  - cluster
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - cluster
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                      format: date-time
                    observedGeneration:
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              endpointSliceObjects:
                type: string
                enum:
                - Present
                - Absent
    subresources:
      status: {}
  - name: v1alpha1
    served: true
    storage: false
    additionalPrinterColumns:
    - name: Type
      jsonPath: .spec.type
      type: string
    - name: IP
      jsonPath: .spec.ips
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
              type:
                type: string
                enum:
                - ClusterSetIP
                - Headless
              ports:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      pattern: ^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$
                    protocol:
                      type: string
                      enum:
                      - TCP
                      - UDP
                      - SCTP
                    port:
                      type: integer
                      minimum: 1
                      maximum: 65535
                    appProtocol:
                      type: string
                      maxLength: 317
                  required:
                  - port
              ips:
                type: array
                items:
                  type: string
                maxItems: 2
              ipFamilies:
                type: array
                items:
                  type: string
                  enum:
                  - IPv4
                  - IPv6
                maxItems: 2
              sessionAffinity:
                type: string
              sessionAffinityConfig:
                type: object
                properties:
                  clientIP:
                    type: object
                    properties:
                      timeoutSeconds:
                        type: integer
                        minimum: 1
                        maximum: 86400
              internalTrafficPolicy:
                type: string
              trafficDistribution:
                type: string
            required:
            - type
            - ports
          status:
            type: object
            properties:
              clusters:
                type: array
                items:
                  type: object
                  properties:
                    cluster:
                      type: string
                  required:
                  - cluster
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - cluster
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                      format: date-time
                    observedGeneration:
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              endpointSliceObjects:
                type: string
                enum:
                - Present
                - Absent
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: exportedservices.ovn-lb.openstack.org
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
spec:
  group: ovn-lb.openstack.org
  scope: Namespaced
  names:
    kind: ExportedService
    plural: exportedservices
    singular: exportedservice
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Type
      jsonPath: .spec.type
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata:
            type: object
            properties:
              name:
                type: string
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\.[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
          spec:
            type: object
            properties:
              type:
                type: string
                enum:
                - ClusterSetIP
                - Headless
              ports:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      pattern: ^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$
                    protocol:
                      type: string
                      enum:
                      - TCP
                      - UDP
                      - SCTP
                    port:
                      type: integer
                      minimum: 1
                      maximum: 65535
                    appProtocol:
                      type: string
                      maxLength: 317
                  required:
                  - name
                  - protocol
                  - port
                maxItems: 100
              ipFamilies:
                type: array
                items:
                  type: string
                  enum:
                  - IPv4
                  - IPv6
                maxItems: 2
              affinitySeconds:
                type: integer
                minimum: 1
                maximum: 86400
              weight:
                type: integer
                minimum: 0
                maximum: 1000
              exportedAt:
                type: string
                format: date-time
              internalTrafficPolicy:
                type: string
                enum:
                - Cluster
                - Local
              trafficDistribution:
                type: string
                maxLength: 317
              exportedLabels:
                type: object
                additionalProperties:
                  type: string
              exportedAnnotations:
                type: object
                additionalProperties:
                  type: string
            required:
            - type
            - ports
            - ipFamilies
            - exportedAt
        required:
        - spec
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: endpointsliceexports.ovn-lb.openstack.org
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
spec:
  group: ovn-lb.openstack.org
  scope: Namespaced
  names:
    kind: EndpointSliceExport
    plural: endpointsliceexports
    singular: endpointsliceexport
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Service
      jsonPath: .spec.service
      type: string
    - name: Slice
      jsonPath: .spec.sliceName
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
              service:
                type: string
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\.[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
              sliceName:
                type: string
              sliceUID:
                type: string
                maxLength: 128
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: the link to a slice cannot be changed
              addressType:
                type: string
                enum:
                - IPv4
                - IPv6
              ports:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      pattern: ^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$
                    protocol:
                      type: string
                      enum:
                      - TCP
                      - UDP
                      - SCTP
                    port:
                      type: integer
                      minimum: 1
                      maximum: 65535
                    appProtocol:
                      type: string
                      maxLength: 317
                  required:
                  - name
                  - protocol
                  - port
              endpoints:
                type: array
                items:
                  type: object
                  properties:
                    addresses:
                      type: array
                      items:
                        type: string
                        maxLength: 45
                      maxItems: 100
                    conditions:
                      type: object
                      properties:
                        ready:
                          type: boolean
                        serving:
                          type: boolean
                        terminating:
                          type: boolean
                    hostname:
                      type: string
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                    zone:
                      type: string
                    targetRef:
                      type: object
                      properties:
                        name:
                          type: string
                  required:
                  - addresses
                  - conditions
                maxItems: 1000
            required:
            - service
            - sliceUID
            - addressType
            - ports
            - endpoints
        required:
        - spec
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustersetservices.ovn-lb.openstack.org
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
spec:
  group: ovn-lb.openstack.org
  scope: Cluster
  names:
    kind: ClusterSetService
    plural: clustersetservices
    singular: clustersetservice
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Type
      jsonPath: .spec.type
      type: string
    - name: IP
      jsonPath: .spec.ips
      type: string
    - name: State
      jsonPath: .spec.state.reason
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata:
            type: object
            properties:
              name:
                type: string
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\.[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
          spec:
            type: object
            properties:
              type:
                type: string
                enum:
                - ClusterSetIP
                - Headless
              ports:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      pattern: ^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$
                    protocol:
                      type: string
                      enum:
                      - TCP
                      - UDP
                      - SCTP
                    port:
                      type: integer
                      minimum: 1
                      maximum: 65535
                    appProtocol:
                      type: string
                      maxLength: 317
                  required:
                  - name
                  - protocol
                  - port
              ipFamilies:
                type: array
                items:
                  type: string
                  enum:
                  - IPv4
                  - IPv6
                maxItems: 2
              ips:
                type: array
                items:
                  type: string
                  anyOf:
                  - format: ipv4
                  - format: ipv6
                maxItems: 2
              affinitySeconds:
                type: integer
                minimum: 1
                maximum: 86400
              loadBalancerID:
                type: string
              clusters:
                type: array
                items:
                  type: object
                  properties:
                    cluster:
                      type: string
                    namespace:
                      type: string
                    serving:
                      type: boolean
                    state:
                      type: object
                      properties:
                        reason:
                          type: string
                        message:
                          type: string
                      required:
                      - reason
                      - message
                  required:
                  - cluster
                  - namespace
                  - serving
                  - state
              state:
                type: object
                properties:
                  reason:
                    type: string
                  message:
                    type: string
                required:
                - reason
                - message
              conflict:
                type: object
                properties:
                  reason:
                    type: string
                  message:
                    type: string
                required:
                - reason
                - message
              internalTrafficPolicy:
                type: string
                enum:
                - Cluster
                - Local
              trafficDistribution:
                type: string
                maxLength: 317
              exportedLabels:
                type: object
                additionalProperties:
                  type: string
              exportedAnnotations:
                type: object
                additionalProperties:
                  type: string
            required:
            - type
            - ports
            - ipFamilies
            - ips
            - clusters
            - state
            - conflict
        required:
        - spec
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ovn-lb-kube-multicluster
  namespace: ovn-lb-system
  labels:
    app.kubernetes.io/part-of: ovn-lb-kube
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: ovn-lb-kube-multicluster
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ovn-lb-kube-multicluster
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
      app.kubernetes.io/name: ovn-lb-kube-multicluster
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ovn-lb-kube-multicluster
    spec:
      serviceAccountName: ovn-lb-kube-multicluster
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
            app.kubernetes.io/name: ovn-lb-kube-multicluster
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
        - multicluster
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
