site: riverside
services:
  plc: {devices: [mixer, tank]}
policy:
  rules:
    - {name: speed, match: mixer/speed, roles: [operator], min: 0, max: 3000, max_step: 1500, min_interval: 2s}
    - {name: everything, match: "mixer/*", roles: [engineer]}
    - {name: gearbox, match: mixer/SPEED, max: 2500.5}
    - name: pump
      match: mixer/pump
      roles: [operator]
      safe_value: false
      approval: person
      interlocks:
        - {require: 'point("tank/valve")', max_age: 1s, message: Open the valve first.}
      warnings:
        - {when: 'point("tank/temperature") > 30', message: The tank is warm.}
    - {name: horn, match: mixer/horn, roles: [operator], safe_value: false, max_for: 2s}
    - {name: jog, match: tank/jog, roles: [operator], safe_value: false, max_for: 1s, require_for: true}
    - {name: total, match: tank/total, roles: [operator], max: 9007199254740992}
    - {name: spare, match: mixer/write_registers, roles: [engineer], raw: {function_code: 3, from: 100, to: 119}}
