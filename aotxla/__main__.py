from aotxla.cli import main

raise SystemExit(main())
