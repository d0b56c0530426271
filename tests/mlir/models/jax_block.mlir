module @jit_block {
  util.func public @main(%arg0: tensor<2x9x16xf32>) -> tensor<2x9x16xf32> {
    %cst = arith.constant 5.000000e-01 : f32
    %cst_0 = arith.constant 1.000000e+00 : f32
    %cst_1 = arith.constant 0.797884583 : f32
    %cst_2 = arith.constant 4.471500e-02 : f32
    %cst_3 = arith.constant 0xFF800000 : f32
    %cst_4 = arith.constant -2.38197633E+38 : f32
    %cst_5 = arith.constant 0.353553385 : f32
    %cst_6 = arith.constant 9.99999974E-6 : f32
    %cst_7 = arith.constant 1.600000e+01 : f32
    %cst_8 = arith.constant dense<"0xB0AAAB3EF90FD5BEF50A03BEADDC76BE34C2383EAC4DB8BCB6B3923CFB501DBC70EC63BDA10DB93E66D56E3EC9A1D0BEBA7D6C3EB8AA85BE76ECA83EBE3893BE5DD4C3BE48B7D1BEEC74E2BE522E053EEA98C9BD042495BE9561C23EB5FD933A1CD2A3BE89C7043F26AA0ABE67046F3C71D5AEBEEFD8CFBDD2F7EABEEDC17A3DA6E683BCDF4A8BBE8330CFBB1819BFBE8983CC3CFFD397BDC1EBC93E56638D3ED18E8CBD596F15BCA5A1103B8AAF49BDC56A94BBCA88BC3E2FDE9F3E39E0503EFCB99A3DFBC5FF3EC3EE9E3EFE96EABDCF5BD7BD9FB8BC3E325EDCBDE1F012BFDBC59D3E5127D0BE685E00BFFE5AA2BEA118CBBED8A66D3E867E04BFD67833BDCF35F93D127CD9BEC16F893E3183DC3E3115AA3DD226883E379FBFBDE3DD973ED5F176BEA85AD7BE43C6143DCAA81EBFD0568D3E620902BE815BE3BE75D274BE00F34D3EADF5E93D6C2AC53E81320ABFE8252C3E804D35BED866E83E1322453EC87F81BECEFB4FBE88A5103EFF6DBB3CE232DA3E557F6EBE2EE71F3D629E2ABDB573663EDDC4F83E0E48143EC144933EBE6300BE20F6283ED076B6BD379095BE0C87083DCDE5EE3CD9D0C0BE3AC1223EC326AC3E5B1CF9BC186F3C3EE0CC993E0119013F6C198E3EA4CB97BE25597F3DDC51BBBEE188DB3C22A7A1BE8F8054BE2F4018BF6C272E3FFBB720BD73B913BE5955BDBECD32693E3A8712BEAA973EBE550C54BEA8A4353FE040E9BD04350F3F2D727FBE3748243C2F1CCA3DB243FFBE3415BCBCFF0E783E2BBD74BEB749C03EA4B88D3E2EAB713E216A733E5B5F0DBEB220383F6B606F3D0DAAA83D4FDDAE3C3AE9453E8A8B093F7D30D8BDD99A13BE42FC7ABD8F02833E697F4B3EE17BB33E4CF07F3E1E90033D3342693E25711CBE86B8AA3E9F49E3BC2005813E59BDD7BD5160B3BE9B61D5BED3A5C9BED31AC43EBB71063F446A0F3D849E75BDFC077D3DF3B91F3E9B1506BF146FECBEA336E93E2AFC173F3F7323BF690A273C37BD7D3DD314A73E19384EBCEB8678BE591E8EBE5CEC46BF706F113EF31906BEDEB0513E36230EBF3304183EB02116BE467DEEBD583B9EBEA53EE1BDBFE9C6BD1FD323BE5F37033EBE11A63E4E5BE4BE34BCDA3D7BC1563F6DE2BDBEF8BC49BDABECE1BE68E8F23E9091A23ECE619BBE4F9102BE57A7F73E57E0E9BE3FEE0A3D4C79353EFA2B073EF3740ABE5235AE3E6333833E4F07A2BC95D75BBE3123A5BEB5CEA23DD638163CB37C05BDFFA8DABE30B0B53DD60FB7BE5663DD3E97DA8C3E8724ECBDADF4C63C75DA933E149BFDBE3094823EFB3F193D405C5F3E4256803ECAFB363E330C893EA004913EEC74923EE7EE923D1319D5BD305C793EDEAA9BBD9A0800BE374E07BEF3B9A5BDBE142A3FBC1680BD4BAC863D75175CBD1A8D19BDCE6AB33DDE86EDBDC7D5B83D3C0848BE8B3CADBEB46CAD3D710AFDBE2314D13EBCAE21BDD0BF063E2DF0F33D90FAEDBC7A6F243E452AD1BD5352B73E44DB873E6F6592BE0513503EF0FCA83EF8BA183F7D9C8F3ED43741BECCD2893DD60C9E3E4AD65FBEFA549F3E4C70453CE869123F2D6B163FB71C053E2F84D33E771375BE2EFA873C666C233EBA8EA03EB65AA03C4B33C83D9267393FC9C786BE5D3578BE39B644BFED87F23E76833EBDCC4ED7BB5F66DBBC08C8F03D5D72673D225A9BBCF0CECFBDF91EC2BEA5E78C3D8E82FBBD26AAC7BEB6D9B0BEA1CD34BE424BC53EB3743FBE7F2BC8BDFAE792BC5995923EFC619E3DD6B73B3DE031A8BED1DE93BDAF2CB3BE65B2113E0C1D7EBE6A6C563E98E2BE3D6250AFBEDC0F9ABE1F56CE3ED9D631BB5BFA323E52D9E0BEDC9F213D463A9D3EDF9C463E48A041BE4D30113F894B4C3D75E249BE2A74C0BE6FA871BE0772973E9981A7BEAC9E93BD9094353D09C1FEBCB65AC33D72149C3ED303193E2828B23EF9E3B53D37E6E23EC0BB143E0507E63E2E8A82BDF251C5BE94E0DCBE5CFBEA3EB642603EB92FC1BE8C8917BF55829FBED6AA15BEA44D92BC619D883E56F2A9BC1090B1BE24CAE53E0CC004BD819A7EBE275084BE398CD4BED915F0BE8BC03B3EF355E9BEFA0026BE6A2F923E1CDE0F3F911447BDEBD2CA3E5911C43ED21712BF3C7371BEF5AC80BE10801D3D31B376BE2C070A3F1293A73CB76A72BE089107BEB7D9FEBAF67582BEDB55BE3EE88DE23EB28F90BE42FB90BE6110D93ED2DA9BBE0D9B65BE93D267BE7508A6BDAF742B3E0462B13EECA752BE89E02F3E43EC47BE4028903E88BB0ABF7CADB93E20A98D3E8C906A3E2F0F163DC63F84BD016341BE39A6B83D7E27FA3E6807413E97E6DCBD305B82BDB23BA33EB43D1EBE8A6F37BFB7F3C7BCDABBFEBD6D54EC3D7E65233EDB33663DA11CA53D0D33A13EB8DC2F3F1AD91CBF2C958FBD79B7953EE2A6B13EE8D0A7BE9BC47EBD8294193F3445F93EE99514BF3D68FFBCE1BFA8BD4DF42DBECB1C373D235676BDFC402E3DE4E8503EFC9D773E34455CBEC6703EBF0EEC1CBF1A097B3EFBC6CEBCFF0050BDF7100B3EC4EA8EBE9094C9BD3444063E407C883DF7D6A3BDE0AA303CDF30963E62BE11BFA0D964BE6B099DBE3BC0C63E601EBBBD2184883DF4D999BC6B1B793E51C64EBEDAC492BD4E2A123FAA040D3FE704003FDFCE6FBE6FB75DBE148C8BBECD3CC5BE4464D0BD845645BE5BEC733E5948FBBC795A483E9FB635BFB4F32FBE58DC0FBF3A0FF33E5C0E553E45195B3E6746A8BEE054ABBEA8E7CD3E8D09A2BE9DF47DBEAFF33EBD039ED93E658EBABE1B8FBD3D16026FBDCA8CC5BD4CCCA0BD0F260F3F3C692FBF855A11BE04DDFEBEB0CE46BD86F7B9BE35515F3AB4BDA0BE495804BC00C8833F209CE43EA96979BDA386ADBEBF10A73E84626D3ED6E7CABE7221203FA09C8E3EDBA175BE1AC0AABECB06A33D613BDBBE2C3963BE9C4E3BBE433BA53E6B685F3E1A46DDBE05FADFBDB93A30BE038E323E4E9152BEEFF592BD7C66C0BE4EAEDCBD70AB03BEB6D53D39C5C3D63D2F01723E0B5D88BDC4C47B3EEC6CCCBD474EB53D8C0187BE32CBFFBED0DC05BEEA2216BF527EA53C2B422DBF45BCA03C554ACC3EBF430ABB9FBACE3DF4CD17BE6AFF4ABEB6DA77BEDD76153FFED0BBBD334166BE9657423EA6C68DBE4D5CBBBEE9E83DBF0584BBBD4EC6263EBAE3EC3D7004A83E41ECF83CDE958DBE574C95BE9EFE313E0E0306BEFAC522BF7C1A2ABEB2FEE2BEA4C684BF2C7C1E3DF214943D71C7A7BE45BCFFBEE841653D42442CBE0E47FCBE1A44D5BB1E805ABE3427BB3E127A603E4A321FBEE9F6A6BE7629DCBEC4B290BD6F51EF3D6B75083F8968113E601E2B3EFC612FBEB2B905BFCCF5103F0BCF58BF025FABBD0B127B3EB18B0C3EE5E8CEBC701F87BD6068363E172D943EA1A8A0BEB72F8E3DC5F9F83EB368173F665325BE666DAC3D5D820FBFEBB21C3FA8BC64BE7B12983E5075BBBDC92F413E1F02693E85A668BEB0E4903EB8A08ABDAB9928BEBAE42D3EAD002E3F77AA843DC826473D93D2333F58DD87BD51E2723E21AA84BE465538BE16AACDBDA8C3BDBE3AE8E93DFD8D4CBE7ECB2D3E91D1C83E8134A7BE3C21D9BCB616E0BCBEC1B3BE2DCBBABDB2DA44BE3B88963EA70A71BDF43F2CBD7750EF3D0CAEABBE12CD34BE27C5D13DB6820ABF4DD5343EE97293BDDC39CDBDED6EE03D06E4B93E4230563C560D72BEDD53CBBD6721423EB6F42C3F35805CBDC168CE3EED48D83B0D2A49BEB068C6BEDB65FD3DC665A73E72799DBE43EA97BE0DD2123CCC97A83C3058433E1BD967BD5C80313FCC710C3F133AF93E632D89BE467E27BE93F1393E31EC0C3DEB2EA5BE1A1D8B3D48C581BDC9AE933E2DE28F3E62373D3E641E973ECF3EBEBE1155BFBCC29A81BDC6155ABE9421553E15788FBDDEB05BBE68C16FBD369B223DEBEE353EF087EF3DB7808D3E667EBC3EAD6A61BEFF9535BE8F42E93DDA294C3E832CA43D619B31BE4E2D29BF2A07EBBD1101BD3E11E2F43E1B06B43E5D308CBEEAC1A73D34752FBDB76E423D8D43943E0222BA3B256E903D01A3193FF13C7E3EC615933D7EA586BEA107E4BE30832F3F12DB743D1EA0B13EA73A18BE5D7DACBE45E75D3E622875BE0E1619BE87CB2FBE1E12B63E82ECD13D6D34DEBE6D06EABCE8A8A0BE427ED7BD8D5104BDEE20B33DFBFB213E5985E33E5690A5BEDD0D74BE20998C3EA9E0193F6923ACBC413C773E7416BB3D837065BE7B25033FA4C3A6BDC5EC85BD06C3103E920AE53D56E4463BA557F13E3537D03EA3E890BE4CD3A63C8502C2BE4400C6BE4C68983E22A321BE45A8A2BE6E5D54BE5BDC12BF9EF9DB3EEDADBEBE952EC5BEC09C0A3FB14D42BE"> : tensor<16x3x2x8xf32>
    %cst_9 = arith.constant dense<"0xBFC712BF54288FBE66E9663F363F35BD048393BD105B2BBEBFDD833E8ECE1A3EFA6CF4BCFB17013FFBBAD73D837D49BF131ABC3DA8A4BDBDEB3EF3BD7F49F53E81F4533E0511CB3D2E271B3B1A31443FDF1B833D48E840BE62D5CCBD96C89D3D65CD4FBEEA410EBE1A38003EBB30743EF42B5A3EE29300BFA739D03E79E0073F20FB82BE4FBBD1BE02D4563EC94A7E3EDD971C3F0D1F653E528E143F454D11BE8BABCA3E365E493DEA97093F419DD63D32C1A3BE7986603DA40AA33EF06827BD16EE8B3EDE768EBE884EE8BEB109EC3CBEA5D5BD30063DBD4EF7A23E6263CF3E16CAF23D672FB63C9231983E3AA729BE25241BBFE601D9BEC605F83CE1080B3E036193BEEC0490BD98550CBEE7F2223E1247283EFB2DE03E8A6FB23EC1B12ABD45D385BE2A71163F7A2D973DBFC803BF05F3C93DB57590BEBDEE10BE0069C7BD0DE6ADBDECA7363ED7FA31BDE71B81BE5087BABEEE0F503FE2A4BEBEA458AABD6318983DD87D0D3EF8BAA43EFFC6493C3E87B2BECDF25EBD463092BE1C421E3D7288D53E7B5EE1BE7D674A3EBB5FC93E6293B2BEC3DF56BE90E5D6BDCFE654BEB889B63D12D3163EADEE463E5B01A93E4F69093E13C3D53D018DA03E8E9D2E3ED061F83D0F164B3E6235D5BEC79AE43E4899B23EB2D2AEBC7F02D8BEB587893EB3B5C5BE26519B3E00D3303DF8BC5FBE2E9CDE3E5142083F65A396BE557E953CFCA98F3CC71EA33E9CA8A1BD58C282BDB2DD653E6F09A5BCBA3FC8BE405D55BDB13D45BEB21CA2BE410591BDB87D193EC06DE83CB84305BFD132103E20A5883D496C873EF020C8BE29E9513EA4E1A7BE67AC05BD31ADDBBEDB2EDB3E48740B3D3352E8BD3D438A3E6BFECA3C5F48CB3E0C8964BE197999BE78FF603E246C2CBE94D64CBE4836E9BD9A1D1D3E603BA6BD31110BBDC9CC1CBFCE9F39BE2D7ED5BE56912EBEDDF06CBE394CDC3E9929A0BEB622983E81C28DBECE62653F0306823EF0241BBEC313833EFF4C2DBD3C782B3EB76ABB3E729EBEBE78CC0FBEBDB9CF3E85EE64BE6BE4753E5C8F293EFF91603E0DD6C63D7862BA3ED304153FD545A4BEBC2ED0BD11556CBE4D6FCB3E5F8DACBE7AA02EBE9936C5BDF5B963BE454D5F3E5F2C8FBE3E2CF0BC32FB38BF4F16B13E85C5A8BCB6C8893D0759C5BE3C7D49BE1921F2BE0DC8283D0BF590BD49F3BC3E8262163BED03BCBD63CD5E3E2BE5343EE5C196BCEED82DBF5B1AD1BEA6B834BE920DDF3EC4E9103ECB86AD3EB030ABBC9E35AEBE3A7D1A3DBE4AA03E5893043FAE6285BE922B083EC1859ABE4784AFBD74C629BE7E5C49BEE375043F266FF53E3B0A733ED0EDC73DB3CE1DBF21626EBE763A383E09DB3D3ED07A84BD3ABB093FB6CF203E31E02EBE45808DBE94B5D8BDFA36CC3D25B03D3ECF9BDCBA5D5B56BE978E8D3E87DCC8BD04A6C53ED46B0E3E"> : tensor<2x8x16xf32>
    %cst_10 = arith.constant dense<"0xE68B4ABEE91ED2BD1E8B4CBE2A3CFB3EE480483EE1FBD23E860D873E4E31A7BD514FD83E53E86DBE2EE744BE6C12A4BECEBF443D0850BC3EBA218DBD84E063BE9A79F23D3DBC12BDBA42773E47B3A7BED82C573E8261183BB22617BDBF8357BD544E13BF7CACEA3CB89324BE79DA0F3DFDCF73BEB27E24BEC5D0A13E9169573EE87504BE92E4BA3D8337CA3E951B1C3F5B903BBD6EAA44BD627BFE3D2BBD053E35468A3ED2CDA53E51ED27BEA2074CBFC3BC4C3E1BED7A3E5EBF45BEE36E5BBE2DFB48BEF048E6BEBE65FABD07EE73BD37FB81BE70C8C53E2E97A93DE704053EE969F23ED2EBAA3C40900D3E75C4B23E25761FBF930FC6BE7576EB3D627741BEB85E303FFAD4123E4996F93EB29D0B3FE23B193ECCC12D3E86DCBEBD16556F3E9274B9BD41BB78BE71EB87BD6F05B23E781E3BBE575D5C3E7EB47DBD7BDFDCBDD417F03EC084913D2B2B62BC46A23BBDAF4B9E3D270488BE880F1CBE2BAD0CBC37D32F3D923D3ABE9A962BBE646A1F3E7D760B3D9EE7AEBEEB89E8BC2D3C8ABEE7586CBF28653D3E3ACE2EBE7826393E6061CABED938D0BD211888BEC19FC83EB6BE4E3E86F1273E97E81FBD9326CE3D819746BE127FA93ED5455DBE349AFFBDB9B3953E452A5B3E76824B3EEEFFAABEA05C5A3DBBF2723E9CFC1DBDCB93C3BE758B27BE3822DCBE98C7D93EC9A4D53E1ACC3C3E023264BE04547ABEE5F595BC9342DEBE6BA32A3E7A27C2BEAC7F6DBE2F818A3E41F20C3F4EB335BE07BACFBD2C3481BD408E08BF53FCD63EF86515BE46C4C9BE8D9AC9BBDD7BEABD1D934B3E18961BBF19C258BEC5CB803D74A99DBE75CFE2BE9DD91FBFF6AA203D8E5756BEEAAA45BE0C61AFBD3826EDBED4338BBE727A313E88C4963BA049ADBE1E2CA73D2065F73E9ECCA4BE14120CBEB68A803EDC1F9CBE9372183DF0BE11BE8710B5BE14FD8DBE3C153DBE53932C3F3BFB35BE5385FCBE3DF4FF3E9AE28DBECEE428BED0F6AEBE8E0BA1BDAB72223D7252A73E87296D3D37B66B3E6D5E973E8A1D9B3EB2D99D3E66D4403D1B046D3EBA9993BECD8EC73D70A5C6BEDE12C2BE01C16FBD264E19BE53B8303E6E4F1FBD5A71E03DAB24643EF12F013F1D77CEBE391AD5BEF1D06FBCAB787A3E211F80BE342A883E4E63CABD36CA28BCCEF7ADBE1CD39C3D62722FBF6346C93D43EF58BD491DD4BE84390F3E8C759A3E0083223F14E25F3ECD81533EEE1D28BE32F18D3E7D52333E91E9563EAAEF5CBDDB98283E050951BD9BEC2CBE6AAE88BE6DF530BF9ACE893E65DC213EA9AFDC3E46380EBF4C2CA43E60E501BEB7F129BEF169133EC3795FBD7FAA43BFE6EB213E637FFA3EE43C783EBA3EC23E69E4A73E6234A23DE2CE31BEDA88743E1CD6A63EA5BEC23EAAFA193E2F4A5E3EB3B64CBE7200CA3E6CA403BFF519163FC72DACBC5898DCBD7D1A4D3BE8D702BDBE4352BE42F3873ECBE442BEDB9AC6BD2B89B4BED2C899BEB1C581BEFFE46CBE35B29EBE7282F9BDABD2D63E11D2163D152A3CBEA04F1B3E351990BEE52ADFBD3445A03A95ADD83D15339CBEE5CAE33D4344E5BE3A54AB3EE765593EA272A7BE9FF9473D51EEA93E425FC93E31CCB33E73E5CFBECD3507BC692A5A3E3FC1673C0CB5C9BE849E49BC05A633BEE2D0D8BDE7DE4A3EDF7CBEBDDA5EF5BD3B46D8BE2A61FA3E27B4B1BE6A3A93BE6D42C33DF848E9BA3ACCB53E7732443E0F38C13D2627ECBD9FA4D23D2C63B93E0C783CBD14B5BBBCFA56993E0C272F3D2E11E0BE247B9BBE2ABD2B3FE953D13D37FB64BE750BD63EFFF1803D0D8FC2BEB92572BD4E661DBEBFAB173EB3EA813ED7C66BBE9DEBBB3EF47A9F3E47E6973DC958D5BD1C539ABDA4380ABF2D0EA63D653CA0BE2791F4BDFF60733F48DF8BBE1849FA3EAF4246BF8E70493DB3674F3BFFD1973EC68382BEAC6164BFE9B8993E861BB83DCF9ED33EE3F3F53C6740A6BD6CAB713EF3DACBBEA8079F3D47D4BEBD3576D8BECC2C75BE3DF4F6BE0A10953E118C88BE36210E3F3D316E3DD09433BE0072003F544292BE0D82EABE0C0EB1BEA3400FBDAAA681BEADAECB3E0A03983E7FF097BD0200583FB04063BEAB0B903EB83B293F0DD20BBE9A77D73DE5B6993D4CFD863C798062BD7A9846BF4216043FA15502BF9FBD75BD4611903E3D596BBE5996883EAB30FB3DFEC1BB3EB977CC3E944A1BBE4368D33E28300EBF27D30B3FFA884FBE3526D7BE6B1A04BE5F15BEBC4591D7BE06769B3D52B11E3EACB074BEE0577EBED7DE19BCF77882BDD76984BD88853FBF3B4E703E332C833E78E5E23DA60CEDBEBEDCC03ED7CB913E6768DE3E317F9CBD69D5523EA3D0103F3BD3F43E96F6E03DE0AF083E81EA54BE4F12D1BE39C59D3E0F869F3E5EDEB93D58AB3FBEEE5C8F3CAC49A3BEFE2A02BF2B6B8F3EAD6C4A3F8584623E96DF9FBD0A8A11BE913E983E83EF97BECAFA8B3DA33E25BE6744E9BDA6E821BEAAB6A0BE476B933D80BF193EDB5C38BF570E383DB9F974BEAB71E53EA7494BBE42147C3E41BA01BE3A0EF83D2E7420BE20D935BF6BCBD8BDF90ED43D89DD1D3FBA5E4FBEA775133F0157F83D5C07ECBD5877153FE24F98BE657F733F93E79FBEC76914BECC72D0BDC1C2FF3ED48D64BD805F353DBE20EC3EC45516BF3CD311BED7870EBF37652B3E61FD5C3ECBD29A3E46D0453EE7A38E3E1F9D823E21E1E6BD8C91CEBD5926D33E7623E6BEE805D03DE924C6BE0BA7F53C8D37B23DCF52413F3ECBADBDF4A4013F6774A53B694C0E3D165F12BD833D82BE4C77813D43023C3EEF040EBEC798B73E4B54803B09CB0ABEE58DBEBEA34B173F9BF8DBBD52FDE0BDE8DCE7BD97B6ED3E0BFF233E865B78BCE958003F1F9161BEF276813E56E6643EA4DB9ABD274A173C"> : tensor<16x32xf32>
    %cst_11 = arith.constant dense<"0x4F3C983EC815673DEBD325BF8EE3CABE700A263E4632843D3D1704BD20E974BE22BBCC3ED07F9FBE8287B0BE0018DF3C09E7933DC0D232BEAC5CB33D35A8D43E3BD3D8BEAD0307BF2F52073ECE00523E36F21D3F9A188CBE3E12B73E4DA301BE5FF48CBD60792F3F7362A43EB3E2BABE81EC693EB49F07BD173DA5BC675287BEDF8201BE937788BD0A6C963DBC52ADBD894F88BE09CFC0BE31EEFB3E0503283C57FE2B3D5A98173EFF4D9CBE0E958CBE25304E3FF0FB8ABB6FC94F3E1AD0A2BE41AEDFBE34850E3E367DFFBEDA7AA5BEAFE1B3BC7845013F29C603BE483F203E7DB3EA3DA521B33E5DA806BEB3B8453EE442B83C7CDB893E10A2A6BDB1F7D2BD3924EF3CA986CDBE221C02BF15F352BE04780CBE70C5E23DF5B3C1BE9627A43D76364CBE348E6A3D5BF0EBBDF88F023F4E31843EEE07B13E540D313E945213BEF8800F3E657C90BE581B363E8FB1C43D9DC71ABE02D64BBC41CA573A0EA0A5BDA5CB59BE79E9E43E2D0B573E07C5913B82AE47BEC6CF72BE9290FF3BA98005BE8224C13E957B0ABFA820913E56E07CBEB3465EBE1485A83E6E92A6BE46432CBE1AE938BE088E043EA11395BEF903653C9CD28DBE783E3CBF11E4FDBBB3B0CBBE999117BEB355843D5B23C5BEB8A1843E7A91963E93EA76BE48E708BB0E7E8DBE99C864BE46DAE83DC3C689BE4804AA3E577CDA3DE888B8BD13F6963E12BEF73D4457E3B88B5BD7BDA83C6FBE61C25B3E7979EB3D757518BFD5188D3EB44614BE116DF33D3FBD2BBE124D7C3D36A3883E0954ED3D996365BE53D2A83EF627123EEF8BBC3D085534BE2FBD8A3E743C093E6CB9EDBECA4CB2BE8BBEBEBE1C2C233D6902B4BE8F299D3EE6728C3E9FFCB63EFEF1AE3E9B94AE3E47D0A43E40C844BD6739923E1067973E075CFE3D67FC03BE5299E73B253AAB3EEB64083EE7B7563C269DECBD912EE23EB0C0B0BEA67BA53DDB4FFBBE075598BE8E1D183E2DADA93DCDB27E3D743A1B3E7F20AEBE53F7B6BE823F9BBE15BA0DBFD5849E3EE60E443D4AB6D03E96E3AE3EDD3C5ABE859A753EE95CD53E3AE5A33E7754B13E3542B13E69DB883E539227BE08962EBE05F104BE9313F03B172BFDB82D1091BE85F247BE8C25513ECE7D88BEC00A61BED6283BBCE0FC05BF9B0022BED67A3E3D1A7BBFBD806F073EB6DC89BB2A0A063E939AAABE73C1D4BED01FB63D6F6412BF5C65A6BEEE8158BE381717BE2BF4EA3E0347D83D3A180E3EE0599CBE725911BFBFD9B43E8ADC343FD1E5403EB537873E645DE73DD436FE3DD3BBBA3EA4E7903EB69D21BE7533C5BD10AF863EE70CD4BE0E40573D87E75E3EF1D9CCBEAF896E3EC688F3BDB845F7BE08F6303D587391BEDC0BD73D27C6D9BE0F7C0BBEDA20A8BDCF1CA13E68F1F23E9927FEBEBBA811BF9E57ADBC56D2053D4C52B6BDCE4A49BBE102D7B836CA12BE4EF1BCBEC7165E3ECFDB8C3E2DA2453E55CB5EBC2652D9BE6CA7483D519B013F0F27B13E2F59E1BEF49887BEE5D3B1BECE57423E8907F13DF234AABE393897BDA9F74FBE48AD103EFB52473EECC91F3F000C8EBE892E4EBF95DA21BE9C57FDBEDE5BEABE367F203F4F6E9F3B110802BFF8DDC33D784482BDFBEE31BEC161E83E7B4503BF908DC83CFAA1933EEC9B2FBEA7E78CBE180F4E3E088D663F09F584BE8CFC3EBDF5E68FBED999B9BCF2C4BDBED1C473BEEB2DC33DF501D1BE53E1DCBED4C1AABCB9A03FBE9A11833D44806ABE030B14BE1AFD20BDA91C0ABC737B143FCC7865BE06E86BBDBA0C0FBF4140A43E3B2D38BD6E6A903E0DFBD9BE3A64A1BEB741843B3A21F43EF0283E3F099703BEDEB6A13EAD75C13C1057FABCBA64DCBEE44F18BE6B602CBE6E9303BE5E5D1D3F77A52FBEAA051D3E7194813E8453813E309FAA3E500993BEB98825BCFBA28A3D503B413E16A40CBE892A563FEE8FA6BD6434CC3DD09B9DBEA31F8EBEEB1CAFBE515D25BE778CE23EC8699F3EEB82603E49236ABF041F33BE7E6D77BE7B45EC3EA00470BE320D683EC1905FBD3880D9BE249A04BFFC095ABE3FB194BDB136DBBEF026F6BD583E31BEF411253DBA428D3D461707BE7047A33EEEB228BE370C94BEEB8186BCFC0B12BF2A23AD3DD973F13E8E3F2DBFC2B1973DAF548DBDF699A23D37CC793D9CD3043F56AB91BE5935243E679513BF9B85F63CE928033CDBE19CBE4A8B453E2CA1EA3E5243B6BE806728BEBC6CB1BD8A03B7BD604784BDE4A5D0BE65E4BDBEA3D47B3C5235B9BD47F6113EC1B5C6BE1CCDAD3EE8018BBEADF596BDF17DD9BCCB9E0E3E33190FBD799A493DA89517BEB21B403E684B373E53F6CD3BE38E643E595197BE2727073F41F118BEFA2D163E64B257BE1D7095BE0789F5BEC5DB72BF6FFC093F565A80BDABD1813DB68CBD3D7C68183DADA8D1BE295AA3BBCF0B2B3E55CF8BBDB8ED8FBE183EF33C7EA6D23D8EA9C6BC933637BDEB88A53D4FFD873D256FC4BDC63728BF2A534FBD562254BD7FEE93BE77C068BE5A07A33DEA9DEABE8F5E543D40CDAD3EF1DFD7BE018868BE1968E13E3980F13E76CA873E16AD1CBC2807FBBDB5CD72BCD6FFF6BC2E87CA3EAACE9A3EB309643EE2FD9E3EBEAC343E0AFD30BE6558513F369F653DAA04D1BED2F74F3D005556BEA06BB13E31A099BB4349CC3DFE647B3A85A555BEAAD207BD4CB329BE31CDA2BED21D3CBF8F17B8BEDD4D83BE5B58F9BDE7D3323E8D7DFFBD946C0EBEB4DDCBBD9E49003EBCC5B4BE4CD3DEBD1B6B7EBEE6E7C9BE2233A93DEB11923E1581763EE2F1823C951F733D432DEA3D4926FE3E49E1A63C98A2A1BEB0A3153E76D7383E3DBB9DBD9E4FB5BE21F4A33E70BE60BEF729ADBE9884513DDF08863E2607053F53328DBDA1CDB4BD94A7A03D416A2BBE"> : tensor<32x16xf32>
    %cst_12 = arith.constant 0.000000e+00 : f32
    %0 = tensor.empty() : tensor<2x9xf32>
    %1 = linalg.fill ins(%cst_12 : f32) outs(%0 : tensor<2x9xf32>) -> tensor<2x9xf32>
    %2 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%arg0 : tensor<2x9x16xf32>) outs(%1 : tensor<2x9xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.addf %out, %in : f32
      linalg.yield %154 : f32
    } -> tensor<2x9xf32>
    %expanded = tensor.expand_shape %2 [[0], [1, 2]] output_shape [2, 9, 1] : tensor<2x9xf32> into tensor<2x9x1xf32>
    %3 = tensor.empty() : tensor<2x9x1xf32>
    %4 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded : tensor<2x9x1xf32>) outs(%3 : tensor<2x9x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.divf %in, %cst_7 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x1xf32>
    %5 = tensor.empty() : tensor<2x9x16xf32>
    %6 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg0 : tensor<2x9x16xf32>) outs(%5 : tensor<2x9x16xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.mulf %in, %in : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x16xf32>
    %7 = tensor.empty() : tensor<2x9xf32>
    %8 = linalg.fill ins(%cst_12 : f32) outs(%7 : tensor<2x9xf32>) -> tensor<2x9xf32>
    %9 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%6 : tensor<2x9x16xf32>) outs(%8 : tensor<2x9xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.addf %out, %in : f32
      linalg.yield %154 : f32
    } -> tensor<2x9xf32>
    %expanded_13 = tensor.expand_shape %9 [[0], [1, 2]] output_shape [2, 9, 1] : tensor<2x9xf32> into tensor<2x9x1xf32>
    %10 = tensor.empty() : tensor<2x9x1xf32>
    %11 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_13 : tensor<2x9x1xf32>) outs(%10 : tensor<2x9x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.divf %in, %cst_7 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x1xf32>
    %12 = tensor.empty() : tensor<2x9x1xf32>
    %13 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%4 : tensor<2x9x1xf32>) outs(%12 : tensor<2x9x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.mulf %in, %in : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x1xf32>
    %14 = tensor.empty() : tensor<2x9x1xf32>
    %15 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%11, %13 : tensor<2x9x1xf32>, tensor<2x9x1xf32>) outs(%14 : tensor<2x9x1xf32>) {
    ^bb0(%in: f32, %in_40: f32, %out: f32):
      %154 = arith.subf %in, %in_40 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x1xf32>
    %16 = tensor.empty() : tensor<f32>
    %17 = linalg.generic {indexing_maps = [affine_map<() -> ()>], iterator_types = []} outs(%16 : tensor<f32>) {
    ^bb0(%out: f32):
      linalg.yield %cst_12 : f32
    } -> tensor<f32>
    %18 = tensor.empty() : tensor<2x9x1xf32>
    %19 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> ()>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%17 : tensor<f32>) outs(%18 : tensor<2x9x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x9x1xf32>
    %20 = tensor.empty() : tensor<2x9x1xf32>
    %21 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%19, %15 : tensor<2x9x1xf32>, tensor<2x9x1xf32>) outs(%20 : tensor<2x9x1xf32>) {
    ^bb0(%in: f32, %in_40: f32, %out: f32):
      %154 = arith.maximumf %in, %in_40 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x1xf32>
    %22 = tensor.empty() : tensor<2x9x16xf32>
    %23 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, 0)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%4 : tensor<2x9x1xf32>) outs(%22 : tensor<2x9x16xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x9x16xf32>
    %24 = tensor.empty() : tensor<2x9x16xf32>
    %25 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg0, %23 : tensor<2x9x16xf32>, tensor<2x9x16xf32>) outs(%24 : tensor<2x9x16xf32>) {
    ^bb0(%in: f32, %in_40: f32, %out: f32):
      %154 = arith.subf %in, %in_40 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x16xf32>
    %26 = tensor.empty() : tensor<2x9x1xf32>
    %27 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%21 : tensor<2x9x1xf32>) outs(%26 : tensor<2x9x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.addf %in, %cst_6 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x1xf32>
    %28 = tensor.empty() : tensor<2x9x1xf32>
    %29 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%27 : tensor<2x9x1xf32>) outs(%28 : tensor<2x9x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = math.rsqrt %in : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x1xf32>
    %30 = tensor.empty() : tensor<2x9x16xf32>
    %31 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, 0)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%29 : tensor<2x9x1xf32>) outs(%30 : tensor<2x9x16xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x9x16xf32>
    %32 = tensor.empty() : tensor<2x9x16xf32>
    %33 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%25, %31 : tensor<2x9x16xf32>, tensor<2x9x16xf32>) outs(%32 : tensor<2x9x16xf32>) {
    ^bb0(%in: f32, %in_40: f32, %out: f32):
      %154 = arith.mulf %in, %in_40 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x16xf32>
    %34 = tensor.empty() : tensor<3x2x8x16xf32>
    %35 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d3, d0, d1, d2)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%cst_8 : tensor<16x3x2x8xf32>) outs(%34 : tensor<3x2x8x16xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<3x2x8x16xf32>
    %collapsed = tensor.collapse_shape %35 [[0, 1, 2], [3]] : tensor<3x2x8x16xf32> into tensor<48x16xf32>
    %36 = tensor.empty() : tensor<16x2x9xf32>
    %37 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d1, d2, d0)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%33 : tensor<2x9x16xf32>) outs(%36 : tensor<16x2x9xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<16x2x9xf32>
    %collapsed_14 = tensor.collapse_shape %37 [[0], [1, 2]] : tensor<16x2x9xf32> into tensor<16x18xf32>
    %38 = tensor.empty() : tensor<48x18xf32>
    %39 = linalg.fill ins(%cst_12 : f32) outs(%38 : tensor<48x18xf32>) -> tensor<48x18xf32>
    %40 = linalg.matmul ins(%collapsed, %collapsed_14 : tensor<48x16xf32>, tensor<16x18xf32>) outs(%39 : tensor<48x18xf32>) -> tensor<48x18xf32>
    %expanded_15 = tensor.expand_shape %40 [[0, 1, 2], [3, 4]] output_shape [3, 2, 8, 2, 9] : tensor<48x18xf32> into tensor<3x2x8x2x9xf32>
    %41 = tensor.empty() : tensor<3x2x9x2x8xf32>
    %42 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d0, d3, d4, d1, d2)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%expanded_15 : tensor<3x2x8x2x9xf32>) outs(%41 : tensor<3x2x9x2x8xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<3x2x9x2x8xf32>
    %extracted_slice = tensor.extract_slice %42[0, 0, 0, 0, 0] [1, 2, 9, 2, 8] [1, 1, 1, 1, 1] : tensor<3x2x9x2x8xf32> to tensor<1x2x9x2x8xf32>
    %extracted_slice_16 = tensor.extract_slice %42[1, 0, 0, 0, 0] [1, 2, 9, 2, 8] [1, 1, 1, 1, 1] : tensor<3x2x9x2x8xf32> to tensor<1x2x9x2x8xf32>
    %collapsed_17 = tensor.collapse_shape %extracted_slice_16 [[0, 1], [2], [3], [4]] : tensor<1x2x9x2x8xf32> into tensor<2x9x2x8xf32>
    %extracted_slice_18 = tensor.extract_slice %42[2, 0, 0, 0, 0] [1, 2, 9, 2, 8] [1, 1, 1, 1, 1] : tensor<3x2x9x2x8xf32> to tensor<1x2x9x2x8xf32>
    %collapsed_19 = tensor.collapse_shape %extracted_slice_18 [[0, 1], [2], [3], [4]] : tensor<1x2x9x2x8xf32> into tensor<2x9x2x8xf32>
    %collapsed_20 = tensor.collapse_shape %extracted_slice [[0, 1, 2, 3, 4]] : tensor<1x2x9x2x8xf32> into tensor<288xf32>
    %expanded_21 = tensor.expand_shape %collapsed_20 [[0, 1, 2, 3, 4]] output_shape [2, 9, 2, 1, 8] : tensor<288xf32> into tensor<2x9x2x1x8xf32>
    %43 = tensor.empty() : tensor<2x2x9x1x8xf32>
    %44 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d0, d2, d1, d3, d4)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%expanded_21 : tensor<2x9x2x1x8xf32>) outs(%43 : tensor<2x2x9x1x8xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x2x9x1x8xf32>
    %45 = tensor.empty() : tensor<2x2x8x9xf32>
    %46 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d3, d1, d2)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%collapsed_17 : tensor<2x9x2x8xf32>) outs(%45 : tensor<2x2x8x9xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x2x8x9xf32>
    %collapsed_22 = tensor.collapse_shape %44 [[0, 1], [2], [3, 4]] : tensor<2x2x9x1x8xf32> into tensor<4x9x8xf32>
    %collapsed_23 = tensor.collapse_shape %46 [[0, 1], [2], [3]] : tensor<2x2x8x9xf32> into tensor<4x8x9xf32>
    %47 = tensor.empty() : tensor<4x9x9xf32>
    %48 = linalg.fill ins(%cst_12 : f32) outs(%47 : tensor<4x9x9xf32>) -> tensor<4x9x9xf32>
    %49 = linalg.batch_matmul ins(%collapsed_22, %collapsed_23 : tensor<4x9x8xf32>, tensor<4x8x9xf32>) outs(%48 : tensor<4x9x9xf32>) -> tensor<4x9x9xf32>
    %expanded_24 = tensor.expand_shape %49 [[0, 1], [2], [3, 4]] output_shape [2, 2, 9, 1, 9] : tensor<4x9x9xf32> into tensor<2x2x9x1x9xf32>
    %50 = tensor.empty() : tensor<2x2x9x1x9xf32>
    %51 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%expanded_24 : tensor<2x2x9x1x9xf32>) outs(%50 : tensor<2x2x9x1x9xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.mulf %in, %cst_5 : f32
      linalg.yield %154 : f32
    } -> tensor<2x2x9x1x9xf32>
    %52 = tensor.empty() : tensor<9x9xi32>
    %53 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} outs(%52 : tensor<9x9xi32>) {
    ^bb0(%out: i32):
      %154 = linalg.index 0 : index
      %155 = arith.index_cast %154 : index to i32
      linalg.yield %155 : i32
    } -> tensor<9x9xi32>
    %54 = tensor.empty() : tensor<9x9xi32>
    %55 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} outs(%54 : tensor<9x9xi32>) {
    ^bb0(%out: i32):
      %154 = linalg.index 1 : index
      %155 = arith.index_cast %154 : index to i32
      linalg.yield %155 : i32
    } -> tensor<9x9xi32>
    %56 = tensor.empty() : tensor<9x9xi1>
    %57 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%53, %55 : tensor<9x9xi32>, tensor<9x9xi32>) outs(%56 : tensor<9x9xi1>) {
    ^bb0(%in: i32, %in_40: i32, %out: i1):
      %154 = arith.cmpi sge, %in, %in_40 : i32
      linalg.yield %154 : i1
    } -> tensor<9x9xi1>
    %58 = tensor.empty() : tensor<2x2x9x9xi1>
    %59 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d2, d3)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%57 : tensor<9x9xi1>) outs(%58 : tensor<2x2x9x9xi1>) {
    ^bb0(%in: i1, %out: i1):
      linalg.yield %in : i1
    } -> tensor<2x2x9x9xi1>
    %60 = tensor.empty() : tensor<1x2x2x9x9xi1>
    %61 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d1, d2, d3, d4)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%59 : tensor<2x2x9x9xi1>) outs(%60 : tensor<1x2x2x9x9xi1>) {
    ^bb0(%in: i1, %out: i1):
      linalg.yield %in : i1
    } -> tensor<1x2x2x9x9xi1>
    %collapsed_25 = tensor.collapse_shape %51 [[0, 1, 2, 3, 4]] : tensor<2x2x9x1x9xf32> into tensor<324xf32>
    %expanded_26 = tensor.expand_shape %collapsed_25 [[0, 1, 2, 3, 4]] output_shape [1, 2, 2, 9, 9] : tensor<324xf32> into tensor<1x2x2x9x9xf32>
    %62 = tensor.empty() : tensor<1x2x2x9x9xf32>
    %63 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%61, %expanded_26 : tensor<1x2x2x9x9xi1>, tensor<1x2x2x9x9xf32>) outs(%62 : tensor<1x2x2x9x9xf32>) {
    ^bb0(%in: i1, %in_40: f32, %out: f32):
      %154 = arith.select %in, %in_40, %cst_4 : f32
      linalg.yield %154 : f32
    } -> tensor<1x2x2x9x9xf32>
    %64 = tensor.empty() : tensor<1x2x2x9xf32>
    %65 = linalg.fill ins(%cst_3 : f32) outs(%64 : tensor<1x2x2x9xf32>) -> tensor<1x2x2x9xf32>
    %66 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]} ins(%63 : tensor<1x2x2x9x9xf32>) outs(%65 : tensor<1x2x2x9xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.maximumf %out, %in : f32
      linalg.yield %154 : f32
    } -> tensor<1x2x2x9xf32>
    %67 = tensor.empty() : tensor<1x2x2x9x9xf32>
    %68 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%66 : tensor<1x2x2x9xf32>) outs(%67 : tensor<1x2x2x9x9xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<1x2x2x9x9xf32>
    %69 = tensor.empty() : tensor<1x2x2x9x9xf32>
    %70 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%63, %68 : tensor<1x2x2x9x9xf32>, tensor<1x2x2x9x9xf32>) outs(%69 : tensor<1x2x2x9x9xf32>) {
    ^bb0(%in: f32, %in_40: f32, %out: f32):
      %154 = arith.subf %in, %in_40 : f32
      linalg.yield %154 : f32
    } -> tensor<1x2x2x9x9xf32>
    %71 = tensor.empty() : tensor<1x2x2x9x9xf32>
    %72 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%70 : tensor<1x2x2x9x9xf32>) outs(%71 : tensor<1x2x2x9x9xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = math.exp %in : f32
      linalg.yield %154 : f32
    } -> tensor<1x2x2x9x9xf32>
    %73 = tensor.empty() : tensor<1x2x2x9xf32>
    %74 = linalg.fill ins(%cst_12 : f32) outs(%73 : tensor<1x2x2x9xf32>) -> tensor<1x2x2x9xf32>
    %75 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]} ins(%72 : tensor<1x2x2x9x9xf32>) outs(%74 : tensor<1x2x2x9xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.addf %out, %in : f32
      linalg.yield %154 : f32
    } -> tensor<1x2x2x9xf32>
    %76 = tensor.empty() : tensor<1x2x2x9x9xf32>
    %77 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%75 : tensor<1x2x2x9xf32>) outs(%76 : tensor<1x2x2x9x9xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<1x2x2x9x9xf32>
    %78 = tensor.empty() : tensor<1x2x2x9x9xf32>
    %79 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%72, %77 : tensor<1x2x2x9x9xf32>, tensor<1x2x2x9x9xf32>) outs(%78 : tensor<1x2x2x9x9xf32>) {
    ^bb0(%in: f32, %in_40: f32, %out: f32):
      %154 = arith.divf %in, %in_40 : f32
      linalg.yield %154 : f32
    } -> tensor<1x2x2x9x9xf32>
    %80 = tensor.empty() : tensor<2x2x8x9xf32>
    %81 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d3, d1, d2)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%collapsed_19 : tensor<2x9x2x8xf32>) outs(%80 : tensor<2x2x8x9xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x2x8x9xf32>
    %82 = tensor.empty() : tensor<2x2x9x1x9xf32>
    %83 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d3, d0, d1, d4, d2)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%79 : tensor<1x2x2x9x9xf32>) outs(%82 : tensor<2x2x9x1x9xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x2x9x1x9xf32>
    %collapsed_27 = tensor.collapse_shape %81 [[0, 1], [2], [3]] : tensor<2x2x8x9xf32> into tensor<4x8x9xf32>
    %collapsed_28 = tensor.collapse_shape %83 [[0, 1], [2], [3, 4]] : tensor<2x2x9x1x9xf32> into tensor<4x9x9xf32>
    %84 = tensor.empty() : tensor<4x8x9xf32>
    %85 = linalg.fill ins(%cst_12 : f32) outs(%84 : tensor<4x8x9xf32>) -> tensor<4x8x9xf32>
    %86 = linalg.batch_matmul ins(%collapsed_27, %collapsed_28 : tensor<4x8x9xf32>, tensor<4x9x9xf32>) outs(%85 : tensor<4x8x9xf32>) -> tensor<4x8x9xf32>
    %expanded_29 = tensor.expand_shape %86 [[0, 1], [2], [3, 4]] output_shape [2, 2, 8, 1, 9] : tensor<4x8x9xf32> into tensor<2x2x8x1x9xf32>
    %87 = tensor.empty() : tensor<1x2x9x2x8xf32>
    %88 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3, d4) -> (d1, d3, d4, d0, d2)>, affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%expanded_29 : tensor<2x2x8x1x9xf32>) outs(%87 : tensor<1x2x9x2x8xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<1x2x9x2x8xf32>
    %collapsed_30 = tensor.collapse_shape %88 [[0, 1], [2], [3], [4]] : tensor<1x2x9x2x8xf32> into tensor<2x9x2x8xf32>
    %89 = tensor.empty() : tensor<2x9x8x2xf32>
    %90 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d3, d2)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%collapsed_30 : tensor<2x9x2x8xf32>) outs(%89 : tensor<2x9x8x2xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x9x8x2xf32>
    %collapsed_31 = tensor.collapse_shape %90 [[0, 1], [2, 3]] : tensor<2x9x8x2xf32> into tensor<18x16xf32>
    %91 = tensor.empty() : tensor<8x2x16xf32>
    %92 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d1, d0, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%cst_9 : tensor<2x8x16xf32>) outs(%91 : tensor<8x2x16xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<8x2x16xf32>
    %collapsed_32 = tensor.collapse_shape %92 [[0, 1], [2]] : tensor<8x2x16xf32> into tensor<16x16xf32>
    %93 = tensor.empty() : tensor<18x16xf32>
    %94 = linalg.fill ins(%cst_12 : f32) outs(%93 : tensor<18x16xf32>) -> tensor<18x16xf32>
    %95 = linalg.matmul ins(%collapsed_31, %collapsed_32 : tensor<18x16xf32>, tensor<16x16xf32>) outs(%94 : tensor<18x16xf32>) -> tensor<18x16xf32>
    %expanded_33 = tensor.expand_shape %95 [[0, 1], [2]] output_shape [2, 9, 16] : tensor<18x16xf32> into tensor<2x9x16xf32>
    %96 = tensor.empty() : tensor<2x9x16xf32>
    %97 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg0, %expanded_33 : tensor<2x9x16xf32>, tensor<2x9x16xf32>) outs(%96 : tensor<2x9x16xf32>) {
    ^bb0(%in: f32, %in_40: f32, %out: f32):
      %154 = arith.addf %in, %in_40 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x16xf32>
    %98 = tensor.empty() : tensor<2x9xf32>
    %99 = linalg.fill ins(%cst_12 : f32) outs(%98 : tensor<2x9xf32>) -> tensor<2x9xf32>
    %100 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%97 : tensor<2x9x16xf32>) outs(%99 : tensor<2x9xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.addf %out, %in : f32
      linalg.yield %154 : f32
    } -> tensor<2x9xf32>
    %expanded_34 = tensor.expand_shape %100 [[0], [1, 2]] output_shape [2, 9, 1] : tensor<2x9xf32> into tensor<2x9x1xf32>
    %101 = tensor.empty() : tensor<2x9x1xf32>
    %102 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_34 : tensor<2x9x1xf32>) outs(%101 : tensor<2x9x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.divf %in, %cst_7 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x1xf32>
    %103 = tensor.empty() : tensor<2x9x16xf32>
    %104 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%97 : tensor<2x9x16xf32>) outs(%103 : tensor<2x9x16xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.mulf %in, %in : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x16xf32>
    %105 = tensor.empty() : tensor<2x9xf32>
    %106 = linalg.fill ins(%cst_12 : f32) outs(%105 : tensor<2x9xf32>) -> tensor<2x9xf32>
    %107 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%104 : tensor<2x9x16xf32>) outs(%106 : tensor<2x9xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.addf %out, %in : f32
      linalg.yield %154 : f32
    } -> tensor<2x9xf32>
    %expanded_35 = tensor.expand_shape %107 [[0], [1, 2]] output_shape [2, 9, 1] : tensor<2x9xf32> into tensor<2x9x1xf32>
    %108 = tensor.empty() : tensor<2x9x1xf32>
    %109 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_35 : tensor<2x9x1xf32>) outs(%108 : tensor<2x9x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.divf %in, %cst_7 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x1xf32>
    %110 = tensor.empty() : tensor<2x9x1xf32>
    %111 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%102 : tensor<2x9x1xf32>) outs(%110 : tensor<2x9x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.mulf %in, %in : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x1xf32>
    %112 = tensor.empty() : tensor<2x9x1xf32>
    %113 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%109, %111 : tensor<2x9x1xf32>, tensor<2x9x1xf32>) outs(%112 : tensor<2x9x1xf32>) {
    ^bb0(%in: f32, %in_40: f32, %out: f32):
      %154 = arith.subf %in, %in_40 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x1xf32>
    %114 = tensor.empty() : tensor<2x9x1xf32>
    %115 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%19, %113 : tensor<2x9x1xf32>, tensor<2x9x1xf32>) outs(%114 : tensor<2x9x1xf32>) {
    ^bb0(%in: f32, %in_40: f32, %out: f32):
      %154 = arith.maximumf %in, %in_40 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x1xf32>
    %116 = tensor.empty() : tensor<2x9x16xf32>
    %117 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, 0)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%102 : tensor<2x9x1xf32>) outs(%116 : tensor<2x9x16xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x9x16xf32>
    %118 = tensor.empty() : tensor<2x9x16xf32>
    %119 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%97, %117 : tensor<2x9x16xf32>, tensor<2x9x16xf32>) outs(%118 : tensor<2x9x16xf32>) {
    ^bb0(%in: f32, %in_40: f32, %out: f32):
      %154 = arith.subf %in, %in_40 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x16xf32>
    %120 = tensor.empty() : tensor<2x9x1xf32>
    %121 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%115 : tensor<2x9x1xf32>) outs(%120 : tensor<2x9x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.addf %in, %cst_6 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x1xf32>
    %122 = tensor.empty() : tensor<2x9x1xf32>
    %123 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%121 : tensor<2x9x1xf32>) outs(%122 : tensor<2x9x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = math.rsqrt %in : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x1xf32>
    %124 = tensor.empty() : tensor<2x9x16xf32>
    %125 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, 0)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%123 : tensor<2x9x1xf32>) outs(%124 : tensor<2x9x16xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x9x16xf32>
    %126 = tensor.empty() : tensor<2x9x16xf32>
    %127 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%119, %125 : tensor<2x9x16xf32>, tensor<2x9x16xf32>) outs(%126 : tensor<2x9x16xf32>) {
    ^bb0(%in: f32, %in_40: f32, %out: f32):
      %154 = arith.mulf %in, %in_40 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x16xf32>
    %collapsed_36 = tensor.collapse_shape %127 [[0, 1], [2]] : tensor<2x9x16xf32> into tensor<18x16xf32>
    %128 = tensor.empty() : tensor<18x32xf32>
    %129 = linalg.fill ins(%cst_12 : f32) outs(%128 : tensor<18x32xf32>) -> tensor<18x32xf32>
    %130 = linalg.matmul ins(%collapsed_36, %cst_10 : tensor<18x16xf32>, tensor<16x32xf32>) outs(%129 : tensor<18x32xf32>) -> tensor<18x32xf32>
    %expanded_37 = tensor.expand_shape %130 [[0, 1], [2]] output_shape [2, 9, 32] : tensor<18x32xf32> into tensor<2x9x32xf32>
    %131 = tensor.empty() : tensor<2x9x32xf32>
    %132 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_37 : tensor<2x9x32xf32>) outs(%131 : tensor<2x9x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.mulf %in, %in : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x32xf32>
    %133 = tensor.empty() : tensor<2x9x32xf32>
    %134 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%132, %expanded_37 : tensor<2x9x32xf32>, tensor<2x9x32xf32>) outs(%133 : tensor<2x9x32xf32>) {
    ^bb0(%in: f32, %in_40: f32, %out: f32):
      %154 = arith.mulf %in, %in_40 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x32xf32>
    %135 = tensor.empty() : tensor<2x9x32xf32>
    %136 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%134 : tensor<2x9x32xf32>) outs(%135 : tensor<2x9x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.mulf %in, %cst_2 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x32xf32>
    %137 = tensor.empty() : tensor<2x9x32xf32>
    %138 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_37, %136 : tensor<2x9x32xf32>, tensor<2x9x32xf32>) outs(%137 : tensor<2x9x32xf32>) {
    ^bb0(%in: f32, %in_40: f32, %out: f32):
      %154 = arith.addf %in, %in_40 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x32xf32>
    %139 = tensor.empty() : tensor<2x9x32xf32>
    %140 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%138 : tensor<2x9x32xf32>) outs(%139 : tensor<2x9x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.mulf %in, %cst_1 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x32xf32>
    %141 = tensor.empty() : tensor<2x9x32xf32>
    %142 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%140 : tensor<2x9x32xf32>) outs(%141 : tensor<2x9x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = math.tanh %in : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x32xf32>
    %143 = tensor.empty() : tensor<2x9x32xf32>
    %144 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%142 : tensor<2x9x32xf32>) outs(%143 : tensor<2x9x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.addf %in, %cst_0 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x32xf32>
    %145 = tensor.empty() : tensor<2x9x32xf32>
    %146 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%144 : tensor<2x9x32xf32>) outs(%145 : tensor<2x9x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      %154 = arith.mulf %in, %cst : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x32xf32>
    %147 = tensor.empty() : tensor<2x9x32xf32>
    %148 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_37, %146 : tensor<2x9x32xf32>, tensor<2x9x32xf32>) outs(%147 : tensor<2x9x32xf32>) {
    ^bb0(%in: f32, %in_40: f32, %out: f32):
      %154 = arith.mulf %in, %in_40 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x32xf32>
    %collapsed_38 = tensor.collapse_shape %148 [[0, 1], [2]] : tensor<2x9x32xf32> into tensor<18x32xf32>
    %149 = tensor.empty() : tensor<18x16xf32>
    %150 = linalg.fill ins(%cst_12 : f32) outs(%149 : tensor<18x16xf32>) -> tensor<18x16xf32>
    %151 = linalg.matmul ins(%collapsed_38, %cst_11 : tensor<18x32xf32>, tensor<32x16xf32>) outs(%150 : tensor<18x16xf32>) -> tensor<18x16xf32>
    %expanded_39 = tensor.expand_shape %151 [[0, 1], [2]] output_shape [2, 9, 16] : tensor<18x16xf32> into tensor<2x9x16xf32>
    %152 = tensor.empty() : tensor<2x9x16xf32>
    %153 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%97, %expanded_39 : tensor<2x9x16xf32>, tensor<2x9x16xf32>) outs(%152 : tensor<2x9x16xf32>) {
    ^bb0(%in: f32, %in_40: f32, %out: f32):
      %154 = arith.addf %in, %in_40 : f32
      linalg.yield %154 : f32
    } -> tensor<2x9x16xf32>
    util.return %153 : tensor<2x9x16xf32>
  }
}