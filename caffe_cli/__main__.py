from caffe_cli.main import main

main()
