import sys

from shaderlm.backends.webgpu.native.process import BUNDLE_FLAG

if sys.argv[1:] == [BUNDLE_FLAG]:
    from shaderlm.backends.webgpu.native.host import main
else:
    from shaderlm_app.cli.main import main

main()
