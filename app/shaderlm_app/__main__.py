from shaderlm_app.cli.main import main

main()
