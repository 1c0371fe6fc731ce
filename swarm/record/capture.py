REQUEST_FILE = "request.json"
