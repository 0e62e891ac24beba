// The product's own module comes from go.work.
module github.com/plantbus/plantbus/deploy/e2e

go 1.26.0

require (
	github.com/eclipse/paho.golang v0.24.0
	github.com/modelcontextprotocol/go-sdk v1.8.0
	github.com/simonvetter/modbus v1.6.4
	golang.org/x/sys v0.49.0
)
