from jaxlm.cli import main

raise SystemExit(main())
