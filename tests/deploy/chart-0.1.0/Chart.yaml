apiVersion: v2
name: zonegate
description: The webhook configuration and its secret, as the chart of zonegate 0.1.0 installed them. A test fixture.
version: 0.1.0
