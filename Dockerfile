FROM python:3.11.13-slim-bookworm

WORKDIR /app
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY evaltrace evaltrace
COPY fixtures fixtures
# The lock also lists the test tools, so it serves only to pin what the package needs.
RUN sed -n 's/^\([a-z0-9].*\) \\$/\1/p' requirements.lock > /tmp/pins.txt \
    && pip install --no-cache-dir --constraint /tmp/pins.txt ".[fleet]" \
    && useradd --create-home --uid 10001 evaltrace

USER 10001
WORKDIR /home/evaltrace
ENV PYTHONUNBUFFERED=1
ENTRYPOINT ["evaltrace"]
CMD ["--help"]
