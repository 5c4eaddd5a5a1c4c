# yaml-language-server: $schema=../rules.schema.json
memory: 256MiB
session_cookies: [session]
trusted_proxies: [10.0.0.0/8]

backends:
  - name: postgres
    run_rate: 2000/s

filters:
  - name: product
    load: product_ids # a name in Config.Funcs.Listers

defaults:
  ttl: 1m
  backend: postgres

rules:
  - route: GET /products/{id}
    public: true
    filter: "product:{id}"
    stale_while_revalidate: 30s
    stale_if_error: 1h
    keep_hot: {top: 100, window: 10m, every: 5m}

  - route: GET /products
    public: true
    query: [page, sort]
    tags: [products]
    jitter: 30%
    fallback: {body: "[]", content_type: application/json}
    warm:
      hosts: ["https://shop.example.com"]
      urls: [/products, "/products?page=2"]

  - route: GET /orders
    scope: customer # a name in Config.Funcs.Scopes
    ttl: 10s
    null_ttl: off

  - route: PUT /products/{id}
    invalidates: ["product:{id}", products]

  - route: POST /checkout
    limits_only: true
    priority: 2
    client_rate: 10/m
