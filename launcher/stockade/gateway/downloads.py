from stockade.gateway.client.downloads import Probe as Probe  # TRANSITIONAL
