# The centre of the compose profile "fleet".
site: head-office
name: Head office

fleet:
  url: ${HUB_URL} # empty for the embedded hub
  ca: ${HUB_CA}
