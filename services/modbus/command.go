package modbus

// Command is `plantbus modbus`.
type Command struct{}
