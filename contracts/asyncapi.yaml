asyncapi: 3.0.0
info:
  title: The plantbus bus
  version: "1"
  description: |
    MQTT 5, with clean sessions, and every message sent once at QoS 0. docs/bus.md has the steps of a command.

    A signed message travels as a DSSE envelope. `x-signed` gives the envelope's payload type, and
    the schema of the JSON whose bytes are its base64 payload. There, a field that the schema does
    not name is refused. Everywhere else it is ignored.
  license: {name: MIT}
defaultContentType: application/json

channels:
  presence:
    address: plantbus/v1/{site}/presence/{service}
    description: Retained. The service's will is the offline form.
    parameters: &service
      site: &site {description: The site's id.}
      service: &name {description: The service's name.}
    messages:
      presence: {payload: {$ref: "schemas.json#/definitions/Presence"}}
  manifest:
    address: plantbus/v1/{site}/manifest/{service}
    description: Retained, and published before the presence. Its operations become MCP tools.
    parameters: *service
    messages:
      manifest:
        payload: &envelope {$ref: "schemas.json#/definitions/Envelope"}
        x-signed: {payloadType: application/vnd.plantbus.manifest.v1+json, payload: {$ref: "schemas.json#/definitions/Manifest"}}
  catalog:
    address: plantbus/v1/{site}/catalog/{service}/{device}
    description: Retained. An empty payload says that the device was removed.
    parameters: {site: *site, service: *name, device: &device {description: One of the service's devices.}}
    messages:
      catalog: {payload: {$ref: "schemas.json#/definitions/Catalog"}}
  readings:
    address: plantbus/v1/{site}/readings/{service}/{device}/{group}
    description: Retained. One poll of one group, whole.
    parameters: {site: *site, service: *name, device: *device, group: {description: One of the catalog's groups.}}
    messages:
      readings: {payload: {$ref: "schemas.json#/definitions/Readings"}}
  query:
    address: plantbus/v1/{site}/query/{service}
    description: |
      Answered on the MQTT response topic, which must be a reply topic, with the same correlation data.
      A service answers an `op` that it does not know with the error `unknown_operation`.
      The user property `plantbus-pass` gives the sender a share of its own at a service that is flooded. It holds the sender's name,
      a space, and in base64 its Ed25519 signature of `plantbus-pass-v1 SITE SENDER SERVICE`. With `plantbus-for`, a service
      names whom it asks for. Both are optional, and a service may ignore them.
    parameters: *service
    messages:
      query: {payload: {$ref: "schemas.json#/definitions/Query"}}
    # For each op, who answers it, the schema of `args`, and that of the answer's `result`.
    x-ops:
      devices: {by: driver, result: {type: array, items: {$ref: "schemas.json#/definitions/DeviceStatus"}}}
      status: {by: driver, args: {$ref: "schemas.json#/definitions/StatusQuery"}, result: {$ref: "schemas.json#/definitions/DeviceStatus"}}
      points: {by: driver, args: {$ref: "schemas.json#/definitions/PointsQuery"}, result: {$ref: "schemas.json#/definitions/PointsPage"}}
      find: {by: any driver that can, args: {$ref: "schemas.json#/definitions/FindQuery"}, result: {$ref: "schemas.json#/definitions/FindPage"}}
      read: {by: driver, args: {$ref: "schemas.json#/definitions/ReadQuery"}, result: {$ref: "schemas.json#/definitions/ReadPage"}}
      call: {by: whoever announces a tool, args: {$ref: "schemas.json#/definitions/Call"}, result: {type: object}}
      locate: {by: whoever announces a tool with a device_arg, args: {$ref: "schemas.json#/definitions/Call"}, result: {$ref: "schemas.json#/definitions/DeviceQuery"}}
      alarms: {by: any service that has some, result: {type: array, items: {$ref: "schemas.json#/definitions/Alarm"}}}
      reload: {by: any service that can, args: {$ref: "schemas.json#/definitions/Configuration"}, result: {$ref: "schemas.json#/definitions/Readiness"}}
      owner: {by: policy, args: {$ref: "schemas.json#/definitions/DeviceQuery"}, result: {type: string}}
      command: {by: policy, args: {$ref: "schemas.json#/definitions/LookUp"}, result: {$ref: "schemas.json#/definitions/Command"}}
      action: {by: policy, args: {$ref: "schemas.json#/definitions/ActionQuery"}, result: {$ref: "schemas.json#/definitions/ActionPoint"}}
      step: {by: procedures, args: {$ref: "schemas.json#/definitions/StepQuery"}, result: {$ref: "schemas.json#/definitions/SignedStep"}}
      pending: {by: policy, result: {type: array, items: {$ref: "schemas.json#/definitions/Command"}}}
      running: {by: policy, result: {type: array, items: {$ref: "schemas.json#/definitions/Running"}}}
      last_use: {by: policy, result: {type: object, additionalProperties: {type: string, format: date-time}}}
      grants: {by: policy, args: {$ref: "schemas.json#/definitions/GrantsQuery"}, result: {$ref: "schemas.json#/definitions/Grants"}}
      holds: {by: policy, result: {type: array, items: {$ref: "schemas.json#/definitions/Hold"}}}
      limits: {by: policy, args: {$ref: "schemas.json#/definitions/LimitsQuery"}, result: {type: object, additionalProperties: {$ref: "schemas.json#/definitions/Limits"}}}
      audit: {by: policy, args: {$ref: "schemas.json#/definitions/AuditQuery"}, result: {$ref: "schemas.json#/definitions/AuditPage"}}
      records: {by: policy, args: {$ref: "schemas.json#/definitions/RecordsQuery"}, result: {$ref: "schemas.json#/definitions/RecordsPage"}}
      checkpoint: {by: policy, result: {$ref: "schemas.json#/definitions/SignedCheckpoint"}}
      alerts: {by: alarms, result: {$ref: "schemas.json#/definitions/AlertList"}}
      order: {by: alarms, args: {$ref: "schemas.json#/definitions/AlertOrder"}, result: {$ref: "schemas.json#/definitions/Alert"}}
      watch: {by: alarms, args: {$ref: "schemas.json#/definitions/AlertOrder"}, result: {$ref: "schemas.json#/definitions/Watch"}}
      alarm_limits: {by: alarms, result: {$ref: "schemas.json#/definitions/AlarmLimits"}}
      test_webhook: {by: alarms, result: {type: array, items: {$ref: "schemas.json#/definitions/WebhookTest"}}}
      transitions: {by: alarms, args: {$ref: "schemas.json#/definitions/TransitionsQuery"}, result: {type: array, items: {$ref: "schemas.json#/definitions/Transition"}}}
      events: {by: historian, args: {$ref: "schemas.json#/definitions/EventsQuery"}, result: {$ref: "schemas.json#/definitions/Events"}}
      last_good: {by: historian, args: {$ref: "schemas.json#/definitions/LastGoodQuery"}, result: {$ref: "schemas.json#/definitions/LastGoodPage"}}
      upload_orders: {by: scheduler, args: {type: array, items: {type: array, items: {type: string}}}, result: {type: string}}
      samples: {by: historian, args: {$ref: "schemas.json#/definitions/SamplesQuery"}, result: {$ref: "schemas.json#/definitions/SamplePage"}}
  reply:
    address: plantbus/v1/{site}/reply/{client}
    parameters: &client {site: *site, client: {description: The login of whoever asks.}}
    messages:
      answer:
        summary: To a query without a nonce.
        payload: {$ref: "schemas.json#/definitions/Answer"}
      signedAnswer:
        summary: To a query with a nonce, and to anything on the plan and request topics.
        payload: *envelope
        x-signed: {payloadType: application/vnd.plantbus.answer.v1+json, payload: {$ref: "schemas.json#/definitions/Answer"}}
  request:
    address: plantbus/v1/{site}/request/{client}
    description: To the policy, which answers as to a query, and signs.
    parameters: *client
    messages:
      request:
        payload: *envelope
        x-signed: {payloadType: application/vnd.plantbus.request.v1+json, payload: {$ref: "schemas.json#/definitions/Request"}}
        x-result: {$ref: "schemas.json#/definitions/Outcome"}
      order:
        payload: *envelope
        x-signed: {payloadType: application/vnd.plantbus.order.v1+json, payload: {$ref: "schemas.json#/definitions/Order"}}
        x-result: {anyOf: [{$ref: "schemas.json#/definitions/Outcome"}, {$ref: "schemas.json#/definitions/Hold"}, {$ref: "schemas.json#/definitions/Reload"}, {type: object}]}
      heartbeat:
        payload: *envelope
        x-signed: {payloadType: application/vnd.plantbus.heartbeat.v1+json, payload: {$ref: "schemas.json#/definitions/Heartbeat"}}
      return:
        payload: *envelope
        x-signed: {payloadType: application/vnd.plantbus.return.v1+json, payload: {$ref: "schemas.json#/definitions/Return"}}
  plan:
    # A driver may plan a write_many of its own device as one frame. Any error makes the writes go one by one.
    x-frame: {writes: {type: array, items: {$ref: "schemas.json#/definitions/Write"}}}
    address: plantbus/v1/{site}/plan/{service}
    description: From the policy. The service answers as to a query, and signs.
    parameters: *service
    messages:
      prepare:
        payload: {$ref: "schemas.json#/definitions/Prepare"}
        x-result: {$ref: "schemas.json#/definitions/Plan"}
  permit:
    address: plantbus/v1/{site}/permit/{service}
    description: From the policy. One that arrives retained must be ignored.
    parameters: *service
    messages:
      permit:
        payload: *envelope
        x-signed: {payloadType: application/vnd.plantbus.permit.v1+json, payload: {$ref: "schemas.json#/definitions/Permit"}}
  result:
    address: plantbus/v1/{site}/event/{service}/result
    parameters: *service
    messages:
      result:
        payload: *envelope
        x-signed: {payloadType: application/vnd.plantbus.result.v1+json, payload: {$ref: "schemas.json#/definitions/Result"}}
  alarm:
    address: plantbus/v1/{site}/event/{service}/alarm
    parameters: *service
    messages:
      alarm: {payload: {$ref: "schemas.json#/definitions/Alarm"}}
  transition:
    address: plantbus/v1/{site}/event/alarms/transition
    parameters: {site: *site}
    messages:
      transition: {payload: {$ref: "schemas.json#/definitions/Transition"}}
  checkpoint:
    address: plantbus/v1/{site}/event/policy/checkpoint
    description: Retained.
    parameters: {site: *site}
    messages:
      checkpoint:
        payload: *envelope
        x-signed: {payloadType: application/vnd.plantbus.checkpoint.v1+json, payload: {$ref: "schemas.json#/definitions/Checkpoint"}}
  configuration:
    address: plantbus/v1/{site}/event/policy/configuration
    description: Retained. A service that can take up a new configuration then reads its file again.
    parameters: {site: *site}
    messages:
      configuration:
        payload: *envelope
        x-signed: {payloadType: application/vnd.plantbus.configuration.v1+json, payload: {$ref: "schemas.json#/definitions/Configuration"}}
  names:
    address: plantbus/v1/{site}/event/policy/names
    description: Retained. By each name that the plant has had, in lower case, the areas that last showed it, and the patterns of the points shown.
    parameters: {site: *site}
    messages:
      names: {payload: {type: object, additionalProperties: {type: object, additionalProperties: {type: array, items: {type: string}}}}}

# What a driver does.
operations:
  announcePresence: {action: send, channel: {$ref: "#/channels/presence"}, bindings: &retained {mqtt: {qos: 0, retain: true}}}
  announceTools: {action: send, channel: {$ref: "#/channels/manifest"}, bindings: *retained}
  describeDevice: {action: send, channel: {$ref: "#/channels/catalog"}, bindings: *retained}
  publishReadings: {action: send, channel: {$ref: "#/channels/readings"}, bindings: *retained}
  answerQuery: {action: receive, channel: {$ref: "#/channels/query"}, reply: &reply {channel: {$ref: "#/channels/reply"}}}
  planRequest: {action: receive, channel: {$ref: "#/channels/plan"}, reply: *reply}
  takePermit: {action: receive, channel: {$ref: "#/channels/permit"}}
  reportResult: {action: send, channel: {$ref: "#/channels/result"}}
  reportHeartbeat: {action: send, channel: {$ref: "#/channels/request"}, messages: [{$ref: "#/channels/request/messages/heartbeat"}], reply: *reply}
  reportReturn: {action: send, channel: {$ref: "#/channels/request"}, messages: [{$ref: "#/channels/request/messages/return"}], reply: *reply}
  raiseAlarm: {action: send, channel: {$ref: "#/channels/alarm"}}

components:
  schemas:
    # Two files that a service reads: what `plantbus service add` prints, and registry/registry.json.
    credentials: {$ref: "schemas.json#/definitions/Credentials"}
    registry: {$ref: "schemas.json#/definitions/Registry"}
    # Who a request or an order is from, as JSON after a space in its `after`, when the console or the facade signs for them.
    guest: {$ref: "schemas.json#/definitions/Guest"}
