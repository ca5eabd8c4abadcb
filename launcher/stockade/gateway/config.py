from stockade.gateway.inspect.secrets import Secrets as Secrets  # TRANSITIONAL
