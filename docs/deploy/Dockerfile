# From the repository's root: docker build -f docs/deploy/Dockerfile -t lastcall .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X github.com/lastcall/lastcall/services/app.version=$VERSION" -o bin/lastcall .
RUN mkdir -p /empty && mkdir -m 1777 /empty/tmp

FROM scratch
# Large uploads spill into /tmp.
COPY --from=build /empty /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/bin/lastcall /lastcall
USER 65532:65532
ENV APP_ENV=production ADMIN_ADDR=:8081
# Fits the drain into the 10 s of `docker stop`, unless Kubernetes, ECS or another launcher shows itself.
ENV container=docker
EXPOSE 8080
HEALTHCHECK CMD ["/lastcall", "health"]
# No shell: the binary is PID 1, and gets the signal.
ENTRYPOINT ["/lastcall"]
