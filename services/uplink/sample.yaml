# This site's way to its centre, which needs the card from `plantbus uplink enrol`. See docs/fleet.md.
uplink:
  url: tls://hub.example.com:4222
  # ca: hub-ca.pem # the centre's authority, unless the hub has a public certificate
  buffer_mb: 1024 # what may wait here while the link is down
