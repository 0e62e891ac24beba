cases:
  - name: bounds and steps are inclusive
    principal: &operator {roles: [operator]}
    command: {target: mixer/speed, value: 2500.5}
    readings: {mixer/speed: 1000.5}
    since_last: 2s
    expect: permitted
  - name: a rule with no roles, spelled in another letter case, still limits
    principal: {roles: [engineer]}
    command: {target: mixer/speed, value: 2501}
    readings: {mixer/speed: 2000}
    expect: rejected
    error: out_of_bounds
  - {name: below the minimum, principal: *operator, command: {target: mixer/speed, value: -1}, readings: {mixer/speed: 0}, expect: rejected, error: out_of_bounds}
  - {name: a bound beyond a double, principal: *operator, command: {target: tank/total, value: 9007199254740993}, expect: rejected, error: out_of_bounds}
  - {name: too large a step, principal: *operator, command: {target: mixer/speed, value: 0}, readings: {mixer/speed: 1501}, expect: rejected, error: step_too_large}
  - {name: a step from an unknown value, principal: *operator, command: {target: mixer/speed, value: 1}, readings: {mixer/speed: {fault: device_unreachable}}, expect: rejected, error: device_unreachable}
  - {name: too soon, principal: *operator, command: {target: mixer/speed, value: 1}, readings: {mixer/speed: 0}, since_last: 1999ms, expect: rejected, error: too_soon}
  - {name: the wrong role, principal: {roles: [planner]}, command: {target: mixer/horn, value: true}, expect: rejected, error: forbidden}
  - {name: a stop needs the role too, principal: {roles: []}, command: {target: mixer/horn, value: false}, expect: rejected, error: forbidden}
  - {name: a star does not cross a slash, principal: {roles: [engineer]}, command: {target: tank/valve, value: true}, expect: rejected, error: no_rule}

  - {name: a start waits for a person, principal: *operator, command: &start {target: mixer/pump, value: true}, readings: {tank/valve: true, tank/temperature: 30}, expect: pending, warnings: []}
  - {name: a warning, principal: *operator, command: *start, readings: {tank/valve: true, tank/temperature: 30.1}, expect: pending, warnings: [The tank is warm]}
  - {name: an unreadable warning says so, principal: *operator, command: *start, readings: {tank/valve: true, tank/temperature: {fault: open}}, expect: pending, warnings: [could not be checked]}
  - {name: a closed valve, principal: *operator, command: *start, readings: {tank/valve: false}, expect: rejected, error: interlock}
  - {name: a missing input, principal: *operator, command: *start, expect: rejected, error: interlock}
  - {name: a faulty input, principal: *operator, command: *start, readings: {tank/valve: {fault: bad_reading}}, expect: rejected, error: interlock}
  - {name: an old input, principal: *operator, command: *start, readings: {tank/valve: {value: true, age: 1s}}, expect: rejected, error: interlock}
  - {name: an input of another type, principal: *operator, command: *start, readings: {tank/valve: 1}, expect: rejected, error: interlock}
  - {name: a stop needs no evidence and no approval, principal: *operator, command: &stop {target: mixer/pump, value: false}, expect: permitted}
  - {name: a hold refuses an agent's stop, principal: *operator, command: *stop, held: true, expect: rejected, error: held}
  - {name: a hold passes a person's stop, principal: &person {kind: person, roles: [operator]}, command: *stop, held: true, expect: permitted}
  - {name: a hold refuses a person's start, principal: *person, command: {target: mixer/horn, value: true}, held: true, expect: rejected, error: held}

  - {name: a pulse, principal: *operator, command: {target: mixer/horn, value: true, for: 2s}, expect: permitted}
  - {name: too long a pulse, principal: *operator, command: {target: mixer/horn, value: true, for: 2001ms}, expect: rejected, error: invalid_duration}
  - {name: a pulse with no max_for, principal: *operator, command: {target: mixer/pump, value: true, for: 1s}, expect: rejected, error: invalid_duration}

  - {name: raw within the range, principal: &engineer {roles: [engineer]}, command: {target: mixer/write_registers, raw: {function_code: 3, from: 100, to: 119}}, expect: permitted}
  - {name: raw past its end, principal: *engineer, command: {target: mixer/write_registers, raw: {function_code: 3, from: 119, to: 120}}, expect: rejected, error: no_rule}
  - {name: a star grants no raw write, principal: *engineer, command: {target: mixer/write_registers, raw: {function_code: 1, from: 100, to: 100}}, expect: rejected, error: no_rule}
  - {name: a jog cannot be left on, principal: {roles: [operator]}, command: {target: tank/jog, value: true}, expect: rejected, error: invalid_duration}
  - {name: a jog can be pulsed, principal: {roles: [operator]}, command: {target: tank/jog, value: true, for: 1s}, expect: permitted}
  - {name: a jog can be stopped, principal: {roles: [operator]}, command: {target: tank/jog, value: false}, expect: permitted}
