package simulator

import "github.com/plantbus/plantbus/services/ads/adssim"

// startTwinCAT runs Machine1 on ADS port 851.
func startTwinCAT(address string) (*adssim.Server, error) {
	server, err := adssim.Listen(adssim.Options{Address: address})
	if err != nil {
		return nil, err
	}
	if err := adssim.Machine1(server.PLC(851)); err != nil {
		server.Close()
		return nil, err
	}
	return server, nil
}
