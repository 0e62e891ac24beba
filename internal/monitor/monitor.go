// Package monitor serves the health and the Prometheus metrics of a process's services.
package monitor

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/plantbus/plantbus/internal/cli"
	"github.com/plantbus/plantbus/internal/listen"
	"github.com/plantbus/plantbus/internal/metric"
	"github.com/plantbus/plantbus/internal/version"
)

// Flags turn the monitor on.
type Flags struct {
	MetricsListen string `placeholder:"HOST:PORT" help:"Where this process serves /metrics, /healthz and /readyz. Off by default."`
}

// Monitor collects from the services of one process. A nil Monitor collects nothing.
type Monitor struct {
	// URL is where it serves.
	URL string

	env      *cli.Env
	port     *listen.Port
	registry *prometheus.Registry

	mu       sync.Mutex
	services map[string]bool
}

// Open returns nil if the flags ask for no monitor. With --tls it serves the certificate of owner.
func (f Flags) Open(env *cli.Env, security listen.Flags, owner string) (*Monitor, error) {
	if f.MetricsListen == "" {
		return nil, nil
	}
	port, err := security.Open(env, listen.Metrics, f.MetricsListen, owner)
	if err != nil {
		return nil, err
	}
	m := &Monitor{URL: port.URL, env: env, port: port, registry: prometheus.NewRegistry(), services: map[string]bool{starting: true}}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promauto.With(m.registry).NewGauge(prometheus.GaugeOpts{
		Name: "plantbus_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version.String()},
	}).Set(1)
	return m, nil
}

// For labels a service's metrics. The process is not ready until that service says so.
func (m *Monitor) For(service string) prometheus.Registerer {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.services[service] = true
	return prometheus.WrapRegistererWith(prometheus.Labels{"service": service}, m.registry)
}

// starting stands among the services until [Monitor.Started].
const starting = "the process"

// Started says that [Monitor.For] has been called for every service.
func (m *Monitor) Started() {
	if m != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.services, starting)
	}
}

// WatchCertificate publishes when the certificate on a service's port expires.
func (m *Monitor) WatchCertificate(service string, port *listen.Port) {
	if port.Certificate != nil {
		metric.Gauge(m.For(service), "plantbus_certificate_expiry_timestamp_seconds", "When the listener's certificate expires.",
			func() float64 { return float64(port.Certificate.Current().Leaf.NotAfter.Unix()) })
	}
}

// Serve runs until ctx ends.
func (m *Monitor) Serve(ctx context.Context) error {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", m.ready)
	return listen.ServeHTTP(ctx, m.port, mux, m.env.Log)
}

// ready goes by the same gauge that an alerting rule would, so the two cannot disagree.
func (m *Monitor) ready(w http.ResponseWriter, _ *http.Request) {
	m.mu.Lock()
	unready := maps.Clone(m.services)
	m.mu.Unlock()
	families, _ := m.registry.Gather() // a service that is missing counts as not ready
	for _, family := range families {
		if family.GetName() != metric.ReadyName {
			continue
		}
		for _, sample := range family.Metric {
			if sample.GetGauge().GetValue() == 1 {
				delete(unready, sample.Label[0].GetValue())
			}
		}
	}
	if len(unready) == 0 {
		fmt.Fprintln(w, "ready")
		return
	}
	w.WriteHeader(http.StatusServiceUnavailable)
	for _, service := range slices.Sorted(maps.Keys(unready)) {
		fmt.Fprintln(w, service, "is off the bus, or cannot do its job; its log says why")
	}
}
