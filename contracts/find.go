package contracts

// OpFind is a search across a service's devices: [FindQuery]; [FindPage]. A service need not answer it.
const OpFind = "find"

// FindQuery keeps the points that pass all of its filters.
type FindQuery struct {
	// Words are looked for in names, descriptions, units and the quantities that units measure.
	Words   string   `json:"words,omitzero"`
	Devices []string `json:"devices,omitzero"`
	// Match has patterns of device/point with *, of which any will do.
	Match    []string `json:"match,omitzero"`
	Writable bool     `json:"writable,omitzero"`
	Limit    int      `json:"limit"`
}

// FindPage has the best of the points that match the most words, best first.
type FindPage struct {
	Found []Found `json:"found"`
	// Matched is how many of the words each of them matches, and Total how many points do that.
	Matched int `json:"matched"`
	Total   int `json:"total"`
	// Partial names the devices that have more points than were searched.
	Partial []string `json:"partial,omitzero"`
}

// Found is a point, and how well it matches.
type Found struct {
	Device string `json:"device"`
	Point  Point  `json:"point"`
	Score  int    `json:"score"`
}
