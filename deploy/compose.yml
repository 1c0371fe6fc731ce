# vLLM on an NVIDIA GPU, with the proxy before it: docker compose -f deploy/compose.yml up
# The address of the live page is in: docker compose -f deploy/compose.yml logs proxy
name: swarm
services:
  vllm:
    image: vllm/vllm-openai:v0.28.0
    command:
      - ${MODEL:-Qwen/Qwen3-8B}
      - --enable-auto-tool-choice
      - --tool-call-parser=${TOOL_CALL_PARSER:-hermes}
      - --reasoning-parser=${REASONING_PARSER:-qwen3}
    environment:
      - HF_TOKEN
      - VLLM_API_KEY
    ipc: host
    volumes:
      - models:/root/.cache/huggingface
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    restart: unless-stopped
  proxy:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      - SWARM_PROXY_UPSTREAM=http://vllm:8000
      - SWARM_PROXY_OUT=/data/traffic
      - SWARM_PROXY_KEEP=failures
      - SWARM_PROXY_MAX_DISK=2GB
      - SWARM_PAGE_TOKEN
    ports:
      - 127.0.0.1:8001:8001
    volumes:
      - traffic:/data
    depends_on:
      - vllm
    # Longer than the proxy's --drain, so that running requests end.
    stop_grace_period: 70s
    restart: unless-stopped
volumes:
  models:
  traffic:
