apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: xdsconfigs.rollcall.dev
spec:
  group: rollcall.dev
  names:
    kind: XdsConfig
    plural: xdsconfigs
    shortNames:
    - xds
    singular: xdsconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="PassedValidation")].status
      name: Valid
      type: string
    - jsonPath: .status.conditions[?(@.type=="Reconciled")].status
      name: Reconciled
      type: string
    - jsonPath: .status.proxies
      name: Proxies
      type: string
    - jsonPath: .status.conditions[?(@.type=="Reconciled")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.reason=="Warnings")].status
      name: Warnings
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .metadata.generation
      name: Generation
      priority: 1
      type: integer
    - jsonPath: .status.observedGeneration
      name: Observed
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Reconciled")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Envoy resources to serve over ADS. The status says whether they have reached
          the proxies.
        properties:
          spec:
            description: Envoy resources, and the proxies that get them.
            properties:
              endpointsFrom:
                description: Endpoint sets that follow Services of this namespace.
                items:
                  description: The endpoints of one port of a Service.
                  properties:
                    clusterName:
                      description: The name by which an EDS cluster asks for them.
                      type: string
                    port:
                      description: The name or number of one of its ports. It may be left out if there is only one.
                      nullable: true
                      x-kubernetes-int-or-string: true
                    service:
                      description: The name of the Service.
                      type: string
                  required:
                  - clusterName
                  - service
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              resources:
                default: []
                description: |-
                  Listeners, route tables, clusters, endpoint sets, runtime layers and extension configs in
                  Envoy's own YAML, each with its "@type".
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              secretsFrom:
                description: Certificates and CAs that follow Secrets of this namespace.
                items:
                  description: "A Secret that has the label rollcall.dev/serve: \"true\"."
                  properties:
                    key:
                      description: >-
                        Serve the CA certificates under this key. Absent means tls.crt and tls.key, or
                        else ca.crt.
                      nullable: true
                      type: string
                    name:
                      description: The name by which proxies ask for it over SDS.
                      type: string
                    secret:
                      description: The name of the Secret.
                      type: string
                  required:
                  - name
                  - secret
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              selector:
                description: |-
                  Which proxies get the resources, by their node metadata LABELS. Absent means all in reach:
                  those of this namespace or, from the root namespace, every proxy.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            default: {}
            description: How far the present generation has got.
            nullable: true
            properties:
              conditions:
                description: Reconciled and PassedValidation; and Reconciling or Stalled while one applies.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
              observedGeneration:
                default: -1
                description: The generation that this status is about.
                format: int64
                nullable: true
                type: integer
              progress:
                description: How many of the proxies that count for an object are up to date.
                nullable: true
                properties:
                  acked:
                    default: 0
                    description: Proxies that have acknowledged all of this generation.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  rejected:
                    default: 0
                    description: Proxies that refused this generation.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  total:
                    default: 0
                    description: Proxies that should hold some of the object, or have yet to drop some of it.
                    format: uint64
                    minimum: 0.0
                    type: integer
                type: object
              proxies:
                description: The progress as "acked/total".
                nullable: true
                type: string
              rejections:
                description: The first three proxies that refused it.
                items:
                  description: A proxy's refusal.
                  properties:
                    error:
                      description: The proxy's own words.
                      type: string
                    proxy:
                      description: The proxy, as `namespace/node-id`.
                      type: string
                  required:
                  - error
                  - proxy
                  type: object
                nullable: true
                type: array
              waitingFor:
                description: The first three proxies that are behind.
                items:
                  type: string
                nullable: true
                type: array
            type: object
        required:
        - spec
        title: XdsConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
