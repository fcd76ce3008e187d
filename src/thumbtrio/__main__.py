from thumbtrio.cli import main

main()
